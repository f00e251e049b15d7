"""A site's rows in a canonical order, cut into folds and chunks, with what is derived from them."""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np

from causalrff.common.models.heads import FOLDS
from causalrff.common.records import Array
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study

CHUNK_ROWS = 2048
DEFAULT_CACHE_BYTES = 1 << 30

T = TypeVar("T")


class Measured(Protocol):
    @property
    def nbytes(self) -> int: ...


MeasuredT = TypeVar("MeasuredT", bound=Measured)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some of a site's rows: a random sample of them, spread evenly over the folds."""

    index: int
    covariates: Array  # (rows, covariates)
    treatment: Array  # (rows,)
    outcome: Array  # (rows,)
    fold: Array  # (rows,), each in range(FOLDS)


class Rows:
    """What operations compute on. The cache and the pool change only their speed."""

    def __init__(
        self,
        study: Study,
        cohort: Cohort,
        *,
        min_cell: int = 0,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        pool: Executor | None = None,
    ) -> None:
        self.study = study
        self.cohort = cohort
        self.min_cell = min_cell
        self.count = len(cohort.outcome)
        self.treated = int(cohort.treatment.sum())
        self._cache_bytes = cache_bytes
        self._pool = pool
        self._stage: Hashable = None
        self._cache: dict[Hashable, Any] = {}
        self._cached_bytes = 0

        coarse, fine = _row_hashes(cohort, np.float32), _row_hashes(cohort, np.float64)
        order = np.lexsort((fine, coarse))
        # It never leaves the site, so the coordinator cannot know any row's fold or weight.
        self._secret = int.from_bytes(hashlib.sha256(coarse[order].data).digest())
        self._order = self.random("order").permutation(order)
        # Dealing each arm out in turn gives every fold its share of both.
        self._fold = np.empty(self.count, np.int8)
        by_arm = np.argsort(cohort.treatment[self._order], kind="stable")
        self._fold[by_arm] = (np.arange(self.count) + self._secret % FOLDS) % FOLDS
        cuts = np.linspace(0, self.count, -(-self.count // CHUNK_ROWS) + 1).astype(int)
        self._slices = [slice(start, stop) for start, stop in pairwise(cuts)]

    @property
    def chunks(self) -> int:
        return len(self._slices)

    @property
    def treated_share(self) -> float:
        return self.treated / self.count

    @property
    def has_both_arms(self) -> bool:
        return 0 < self.treated < self.count

    def random(self, purpose: str, *counters: int) -> np.random.Generator:
        """A stream fixed by the study's seed, the rows as a set, and the arguments."""
        label = int.from_bytes(purpose.encode())
        return np.random.default_rng([self.study.seed, self._secret, label, *counters])

    def chunk(self, index: int) -> Chunk:
        span, cohort = self._slices[index], self.cohort
        at = self._order[span]
        return Chunk(
            index, cohort.covariates[at], cohort.treatment[at], cohort.outcome[at], self._fold[span]
        )

    def map(self, work: Callable[[int], T], chunks: int | None = None) -> Iterator[T]:
        """`work` on each chunk's index, or on the first `chunks` of them, in a fixed order."""
        indices = range(self.chunks)[:chunks]
        if self._pool is None or len(indices) < 2:
            yield from map(work, indices)
            return
        # A few at a time, so that unread results cannot pile up in memory.
        for start in range(0, len(indices), 32):
            yield from self._pool.map(work, indices[start : start + 32])

    def total(
        self, work: Callable[[int], tuple[Array, ...]], chunks: int | None = None
    ) -> list[Array]:
        """The sums, in float64, of what `work` gives for each chunk."""
        results = self.map(work, chunks)
        sums = [np.array(term, dtype=np.float64) for term in next(results)]
        for terms in results:
            for running, term in zip(sums, terms, strict=True):
                running += term
        return sums

    def enter(self, stage: Hashable) -> None:
        """Name what the next cached values derive from, forgetting those of any other stage."""
        if stage != self._stage:
            self._stage, self._cache, self._cached_bytes = stage, {}, 0

    def cached(
        self, key: Hashable, make: Callable[[], MeasuredT], *, always: bool = False
    ) -> MeasuredT:
        """Keep a value while the budget lasts; `always` is for one that does not grow with rows."""
        if key in self._cache:
            found: MeasuredT = self._cache[key]
            return found
        value = make()
        if always or self._cached_bytes + value.nbytes <= self._cache_bytes:
            self._cached_bytes += value.nbytes
            self._cache[key] = value
        return value


def _row_hashes(cohort: Cohort, precision: type[np.floating[Any]]) -> Array:
    """A 64-bit hash of each row at the given precision. Sorting by it forgets the file's order."""
    hashes = np.zeros(len(cohort.outcome), np.uint64)
    for column in (cohort.treatment, cohort.outcome, *cohort.covariates.T):
        # Adding zero makes one number of 0 and -0, and NaN has many bit patterns.
        with np.errstate(over="ignore"):
            values = column.astype(precision).astype(np.float64) + 0.0
        values[np.isnan(values)] = np.inf
        hashes ^= values.view(np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            hashes ^= hashes >> np.uint64(31)
            hashes *= np.uint64(multiplier)
    return hashes
