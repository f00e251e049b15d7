"""A site's rows in a canonical order, cut into chunks, with what is derived from them."""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import pairwise
from threading import get_ident
from typing import Any, Protocol, TypeVar

import numpy as np

from causalrff.common.kernels.inputs import level_counts
from causalrff.common.records import Array
from causalrff.common.study.blind import blind_cohort, blind_study
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study

CHUNK_ROWS = 2048  # a chunk's features, about 3 MB, stay in the processor's cache
DEFAULT_CACHE_BYTES = 1 << 30
# A site lends from at most 262,144 rows, whose features fit the cache. More would hardly sharpen a
# few hundred shared weights. Its own models, and every score, use all of its rows.
LENDING_CHUNKS = 128
# Past the budget, each thread still keeps what it is working on: a chunk, and one model's features.
_AT_HAND = 2

T = TypeVar("T")


class Measured(Protocol):
    @property
    def nbytes(self) -> int: ...


MeasuredT = TypeVar("MeasuredT", bound=Measured)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some of a site's rows: a random sample of them, or of whole clusters."""

    index: int
    covariates: Array  # (rows, covariates)
    treatment: Array  # (rows,): the index of each one's arm
    outcome: Array  # (rows,), NaN where it is missing
    at: Array  # (rows,): their places in the cohort


class Rows:
    """What queries compute on. The cache and the pool change only their speed.

    Args:
        study: The plan, which lists the sites.
        cohort: The site's patients.
        site: The site's name.
        min_cell: That of the site's policy.
        cache_bytes: How much memory the features may keep between rounds.
        pool: Threads that work on several chunks at once.
    """

    def __init__(
        self,
        study: Study,
        cohort: Cohort,
        site: str,
        *,
        min_cell: int = 0,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        pool: Executor | None = None,
    ) -> None:
        self.study = study
        self.coded = {at for at, _ in cohort.codes}  # covariates whose codes were made missing
        pairs = zip(cohort.further, study.further, strict=True)
        cohort = replace(cohort, further=tuple(c.by_horizon(plan.horizon) for c, plan in pairs))
        self.cohort = cohort = cohort.without_codes().by_horizon(study.outcome.horizon)
        self.site = site
        self.place = -1 if site == study.target else study.sites.index(site)  # it is in no total
        self.min_cell = min_cell
        self.count = len(cohort.outcome)
        self.arms = np.bincount(cohort.treatment.astype(int), minlength=len(study.arms))
        self._cache_bytes = cache_bytes
        self._pool = pool
        self._stage: Hashable = None
        self._cache: dict[Hashable, Any] = {}
        self._cached_bytes = 0
        self._at_hand: dict[int, dict[Hashable, Any]] = {}  # by thread, the latest last
        self._latest: dict[Hashable, tuple[Hashable, Any]] = {}

        coarse, fine = row_hashes(cohort, np.float32), row_hashes(cohort, np.float64)
        # Further outcomes only break ties, so that adding one to a plan moves no other result.
        ties = [row_hashes(each, np.float64) for each in cohort.further]
        ties += [] if cohort.cluster is None else [cohort.cluster]
        order = np.lexsort((*ties, fine, coarse))
        # It never leaves the site, so the coordinator cannot know which rows a sample holds.
        self._secret = int.from_bytes(hashlib.sha256(coarse[order].data).digest())
        self.shuffled = self._order = self.random("order").permutation(order)
        cuts = np.linspace(0, self.count, -(-self.count // CHUNK_ROWS) + 1).astype(int)
        if cohort.cluster is not None and self.count:
            self._order, cuts = _by_cluster(
                cohort.cluster, self.shuffled, cuts, self.random("clusters")
            )
        self._slices = [slice(start, stop) for start, stop in pairwise(cuts)]

    @property
    def chunks(self) -> int:
        return len(self._slices)

    @property
    def has_every_arm(self) -> bool:
        return bool(self.arms.all())

    def blind(self) -> "Rows":
        """The same patients without their outcomes, which then decide not even their order."""
        return self.recast(blind_study(self.study), blind_cohort(self.cohort, self.study))

    def recast(self, study: Study, cohort: Cohort) -> "Rows":
        """The same site's, for another form of its `study` and `cohort`."""
        return Rows(
            study,
            cohort,
            self.site,
            min_cell=self.min_cell,
            cache_bytes=self._cache_bytes,
            pool=self._pool,
        )

    def random(self, purpose: str, *counters: int) -> np.random.Generator:
        """A secret stream, fixed by the rows as a set, the `purpose` and the `counters`."""
        return np.random.default_rng([self._secret, int.from_bytes(purpose.encode()), *counters])

    def random_by_columns(self) -> np.random.Generator:
        """A secret stream, fixed by each covariate's levels, whoever has them.

        So neither an outcome nor a second plan on the same covariates gives another draw.
        """
        none, keys = np.zeros((self.count, 0)), []
        for column in self.cohort.covariates.T[level_counts(self.study) > 0]:
            keys.append(int(row_hashes(Cohort(none, column, column, ()), np.float32).sum()))
        return np.random.default_rng([0, *keys])

    def size(self, index: int) -> int:
        """How many rows the chunk with this `index` has."""
        return len(self._order[self._slices[index]])

    def chunk(self, index: int) -> Chunk:
        """The chunk with this `index`."""
        return self.take(self._order[self._slices[index]], index)

    def leading(self, chunks: int) -> Array:
        """The places in the cohort of the rows in so many first `chunks`."""
        return self._order[: self._slices[:chunks][-1].stop]

    def take(self, at: Array, index: int = -1) -> Chunk:
        """The rows `at` these places in the cohort, as a chunk with the given `index`."""
        cohort = self.cohort
        return Chunk(index, cohort.covariates[at], cohort.treatment[at], cohort.outcome[at], at)

    def cluster_starts(self, at: Array) -> Array | None:
        """Where each cluster begins among a chunk's rows `at`, or None without clusters."""
        if self.cohort.cluster is None:
            return None
        return np.flatnonzero(np.diff(self.cohort.cluster[at], prepend=-1))

    def unit_sums(self, at: Array, values: Array) -> Array:
        """The `values` of a chunk's rows `at`, added up within each independent unit."""
        starts = self.cluster_starts(at)
        return values if starts is None else np.add.reduceat(values, starts)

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
        """The sums, in float64, of what `work` gives for each chunk, or for the first `chunks`."""
        results = self.map(work, chunks)
        sums = [np.array(term, dtype=np.float64) for term in next(results)]
        for terms in results:
            for running, term in zip(sums, terms, strict=True):
                running += term
        return sums

    def enter(self, stage: Hashable) -> None:
        """Name the `stage` that the next cached values derive from, and forget any other's."""
        if stage != self._stage:
            self._stage, self._cache, self._cached_bytes, self._at_hand = stage, {}, 0, {}

    def cached(
        self, key: Hashable, make: Callable[[], MeasuredT], *, always: bool = False
    ) -> MeasuredT:
        """What `make` gives, kept under `key` while the budget lasts, or `always`."""
        if key in self._cache:
            found: MeasuredT = self._cache[key]
            return found
        at_hand: dict[Hashable, MeasuredT] = self._at_hand.setdefault(get_ident(), {})
        value = at_hand.pop(key) if key in at_hand else make()
        if always or self._cached_bytes + value.nbytes <= self._cache_bytes:
            self._cached_bytes += value.nbytes
            self._cache[key] = value
        else:
            at_hand[key] = value
            if len(at_hand) > _AT_HAND:
                del at_hand[next(iter(at_hand))]
        return value

    def latest(self, slot: Hashable, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, kept in its `slot` until another `key` is asked for there."""
        if slot not in self._latest or self._latest[slot][0] != key:
            self._latest[slot] = key, make()
        found: T = self._latest[slot][1]
        return found

    def forget(self, slot: Hashable) -> None:
        """Free whatever `latest` keeps in this `slot`."""
        self._latest.pop(slot, None)

    def forget_all(self) -> None:
        """Free all that was derived. It refers back here, so it would wait for the collector."""
        self._latest = {}
        self.enter(object())


def _by_cluster(
    cluster: Array, order: Array, cuts: Array, random: np.random.Generator
) -> tuple[Array, Array]:
    """The rows with each cluster's together, and the cuts moved on so that they part none."""
    turn = random.permutation(cluster.max() + 1)[cluster[order]]
    moved = np.argsort(turn, kind="stable")
    starts = np.append(np.flatnonzero(np.diff(turn[moved], prepend=-1)), len(order))
    return order[moved], np.unique(starts[np.searchsorted(starts, cuts)])


def row_hashes(cohort: Cohort, precision: type[np.floating[Any]]) -> Array:
    """A 64-bit hash of each row of a `cohort` at a `precision`, to forget the file's order."""
    table = cohort.code_table
    hashes = table.hashes() if table else np.zeros(len(cohort.outcome), np.uint64)
    timed = () if cohort.ending is None else cohort.follow_up
    for column in (cohort.treatment, cohort.outcome, *timed, *cohort.covariates.T):
        # Adding zero makes one number of 0 and -0, and NaN has many bit patterns.
        with np.errstate(over="ignore"):
            values = column.astype(precision).astype(np.float64) + 0.0
        values[np.isnan(values)] = np.inf
        hashes ^= values.view(np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
            hashes ^= hashes >> np.uint64(31)
            hashes *= np.uint64(multiplier)
    return hashes
