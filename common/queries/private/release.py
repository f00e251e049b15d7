"""What every private operation has: replies that are sums of bounded terms, one for each row."""

import math
from abc import abstractmethod

import numpy as np

from causalrff.common.privacy.accounting import mu_of
from causalrff.common.privacy.budget import shares
from causalrff.common.queries.base import OwnQuery, ReplyT, RequestT
from causalrff.common.queries.rows import Chunk, Rows
from causalrff.common.records import Arrays
from causalrff.common.study.plan import Study

# The sampler's Gaussian is on a grid, and the account's is not. This is far more than they differ.
_MARGIN = 1 + 1e-6


class Release(OwnQuery[RequestT, ReplyT]):
    """One row moves each array of the reply by at most 1 in length, whatever the request holds.

    A request's scales choose what is clipped, and so only how useful the reply is.
    """

    @abstractmethod
    def totals(self, rows: Rows, chunk: Chunk, request: RequestT) -> Arrays:
        """Each array as a `UnitRows.total` of terms that depend on their own row alone.

        `rows` is for its study and its cache. Its counts and seeds depend on every row.
        """

    def compute(self, rows: Rows, request: RequestT) -> ReplyT:
        """The sums before noise, in integers of which `UNIT` make 1."""

        def work(chunk: Chunk) -> Arrays:
            # Overflow is clipped away, and an error would tell of the row that caused it.
            with np.errstate(all="ignore"):
                return self.totals(rows, chunk, request)

        shapes = self.reply_shapes(rows.study, request)
        sums = {name: np.zeros(shape, np.int64) for name, shape in shapes.items()}
        # A site without rows computes too, so that a request which fails does so everywhere.
        nobody = Chunk(-1, np.zeros((0, len(rows.study.covariates))), *np.zeros((3, 0)))
        chunks = rows.map(lambda index: work(rows.chunk(index))) if rows.count else [work(nobody)]
        for totals in chunks:
            for name, total in totals.items():
                sums[name] += total.reshape(shapes[name])
        return self.reply(**sums)

    def share(self, study: Study) -> float:
        """The part of the run's μ² that one reply spends."""
        return sum(shares(study)[self.name].values()) / self.max_rounds

    def noise(self, study: Study) -> dict[str, float]:
        """The standard deviation of the noise on every number of each array."""
        assert study.privacy
        mu = mu_of(study.privacy.epsilon, study.privacy.delta)
        return {
            name: _MARGIN * math.sqrt(self.max_rounds / share) / mu
            for name, share in shares(study)[self.name].items()
        }
