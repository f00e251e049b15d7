"""A reply under [privacy]: a sum of one clipped contribution from each row, and its noise."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from causalrff.common.errors import MalformedError
from causalrff.common.privacy.accounting import mu_of
from causalrff.common.privacy.budget import outcome_plan, outcome_share, shares
from causalrff.common.privacy.exact import UnitRows, clipped_total
from causalrff.common.queries.base import AnyQuery, OwnQuery, ReplyT, RequestT
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Shapes
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study

# The sampler's Gaussian is on a grid, and the account's is not. This is far more than they differ.
_MARGIN = 1 + 1e-6

Contributions = dict[str, tuple[Array | UnitRows, ...]]
"""For each array of a reply: a vector for each row, or two whose outer product is its term."""


@dataclass(frozen=True, eq=False)
class BareRows(Cohort):
    """Some rows, without any count or seed that depends on the others. `keep` caches for them."""

    keep: Callable[[Hashable, Callable[[], Any]], Any] = lambda key, make: make()

    def in_arm(self, study: Study) -> Array:
        """(rows, arms) of the `study`."""
        return np.asarray(np.equal.outer(self.treatment, np.arange(len(study.arms))))


class NoisyQuery(OwnQuery[RequestT, ReplyT]):
    """One row moves each array of the reply by at most 1 in length, whatever the request holds.

    A request's scales choose what is clipped, and so only how useful the reply is. The query is
    about the plan's own `outcome`, 0, or a secondary one.
    """

    plain: ClassVar[AnyQuery]  # the query whose place it takes
    weights: ClassVar[dict[str, float]]  # how the arrays divide a reply's budget; others stay zero

    def __init__(self, outcome: int = 0) -> None:
        self.outcome, self.name = outcome, self.plain.name
        if outcome:
            self.sends = f"As {self.name}, for secondary outcome {outcome}."
            self.name = f"{self.name}_{outcome}"

    def reply_shapes(self, study: Study, request: RequestT) -> Shapes:
        return self.plain.reply_shapes(study, request)

    @abstractmethod
    def contributions(self, study: Study, patients: BareRows, request: RequestT) -> Contributions:
        """Those of a `study`'s `patients`. Each depends on its own row and the `request` alone."""

    def check_request(self, study: Study, request: RequestT) -> None:
        """A failure on real rows would tell of them, so the `request` is tried on made-up ones."""
        try:
            for rows in (2, 3):  # an array that fitted one number of rows alone would count them
                blank, none = np.zeros((rows, len(study.covariates))), np.zeros(rows)
                self._sums(study, BareRows(blank, none, none, (), time=none, ending=none), request)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise MalformedError("its arrays do not fit one another") from error

    def compute(self, rows: Rows, request: RequestT) -> ReplyT:
        """The sums before noise, in integers of which `UNIT` make 1."""
        rows.enter(self.name)
        shapes = self.reply_shapes(rows.study, request)
        sums = {name: np.zeros(shape, np.int64) for name, shape in shapes.items()}
        for found in rows.map(lambda at: self._of_chunk(rows, at, request)):
            for name, total in found.items():
                sums[name] += total
        return self.reply.from_arrays(sums)

    def share(self, study: Study) -> float:
        """The part of the `study`'s μ² that one reply spends."""
        own = shares(outcome_plan(study, self.outcome))[self.plain.name]
        return own * outcome_share(study, self.outcome) / self.max_rounds

    def noise(self, study: Study, request: RequestT) -> dict[str, float]:
        """The noise's standard deviation in each array that is sent for a `study`'s `request`."""
        assert study.privacy
        sd = _MARGIN / mu_of(study.privacy.epsilon, study.privacy.delta)
        shapes = self.reply_shapes(study, request)
        weights = {name: self.weight(name) * all(shape) for name, shape in shapes.items()}
        whole = sum(weights.values()) / self.share(study)
        return {name: sd * math.sqrt(whole / each) for name, each in weights.items() if each}

    def weight(self, array: str) -> float:
        """That of the `array` with this name."""
        return self.weights.get(array, 0)

    def _of_chunk(self, rows: Rows, index: int, request: RequestT) -> dict[str, Array]:
        at, cohort = rows.chunk(index).at, rows.cohort
        own = (cohort, *cohort.further)[self.outcome]
        time, ending = (None if each is None else each[at] for each in (own.time, own.ending))
        columns = cohort.covariates[at], cohort.treatment[at], own.outcome[at]

        def keep(key: Hashable, make: Callable[[], Any]) -> Any:
            return rows.cached((index, key), make)

        patients = BareRows(*columns, (), time=time, ending=ending, keep=keep)
        return self._sums(rows.study, patients, request)

    def _sums(self, study: Study, patients: BareRows, request: RequestT) -> dict[str, Array]:
        # Overflow is clipped away, and an error would tell of the row that caused it.
        with np.errstate(all="ignore"):
            found = self.contributions(outcome_plan(study, self.outcome), patients, request)
            sums = {name: clipped_total(*factors) for name, factors in found.items()}
        shapes = self.reply_shapes(study, request)
        return {name: sums[name].reshape(shapes[name]) for name in sums if self.weight(name)}
