"""Fit: a site's loss in its group's weights, with its own departures from them integrated out."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, partial

import numpy as np

from causalrff.common.models.design import Design
from causalrff.common.models.linear import Departures, Quadratic, RowDepartures
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.group import TermPool
from causalrff.common.queries.kernels import TunedKernels
from causalrff.common.queries.lending import lent_targets
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.queries.site_model import Curvature, SiteModel
from causalrff.common.records import (
    Array,
    Record,
    Shapes,
    expect,
    expect_shape,
    expect_whole,
    triangle,
    triangle_size,
)
from causalrff.common.study.plan import Study

MOST_STEPS = 30
# The features come weightiest first, and this many bring most rows' curvature close to its last.
LEADING_FEATURES = 64


class Wanted(IntEnum):
    """How much of a loss's curvature is sent. The gradient always goes with it."""

    NOTHING = 0
    TERMS = 1  # the features keep the curvature that was last sent
    ALL = 2
    LEADING = 3  # a rough first step, in a model of only the `LEADING_FEATURES`

    def features(self, shared: int) -> int:
        """On how many of the `shared` features a loss is then lent."""
        return min(shared, LEADING_FEATURES) if self == Wanted.LEADING else shared


def takes_shortcuts(kernels: TunedKernels, study: Study, index: int) -> bool:
    """Whether the `study`'s model at an `index` of the `kernels` may step without `Wanted.ALL`."""
    likelihood = kernels.basis.likelihood(kernels.models(study)[index])
    return kernels.is_large and not likelihood.is_quadratic


@dataclass(frozen=True, eq=False)
class Shortcut(Record):
    wanted: Array  # (): a `Wanted`


@dataclass(frozen=True, eq=False)
class NewtonStep(Record):
    terms: Array  # which of the pool's candidates had columns
    mean: Array  # the group's weights: for its shared features, and then for those terms
    shortcut: Shortcut | None = None

    @property
    def wanted(self) -> Wanted:
        """What was sent of the loss that it minimises."""
        return Wanted(int(self.shortcut.wanted)) if self.shortcut else Wanted.ALL

    @property
    def term_weights(self) -> Array:
        return self.mean[len(self.mean) - len(self.terms) :]


@dataclass(frozen=True, eq=False)
class NewtonPath(Record):
    steps: tuple[NewtonStep, ...]


@dataclass(frozen=True, eq=False)
class FitState(Checked):
    """Each model's steps so far. They are sent whole, so a site that restarts has lost nothing."""

    pool: TermPool
    paths: tuple[NewtonPath, ...]

    def check_terms(self, index: int, terms: Array) -> None:
        """Raise `MalformedError` unless `terms` are distinct candidates of the model at `index`."""
        models = self.pool.candidates.model
        expect_whole("terms", terms, 0, len(models) - 1, range(len(models) + 1))
        ordered = not len(terms) or (np.all(np.diff(terms) > 0) and np.all(models[terms] == index))
        expect(ordered, "a term is out of range")

    def check(self, site: Witness) -> None:
        group, study = self.pool.group, site.rows.study
        expect(len(self.paths) == len(group.within), "there is not one path for each model")
        for index, path in enumerate(self.paths):
            expect(len(path.steps) <= (MOST_STEPS if group.clearance else 0), "too many steps")
            shared = group.most_shared(study, index)
            if any(step.shortcut for step in path.steps):
                expect(takes_shortcuts(group.kernels, study, index), "there is no shortcut")
            for step in path.steps:
                self.check_terms(index, step.terms)
                if step.shortcut:
                    expect_whole("wanted", step.shortcut.wanted, Wanted.TERMS, Wanted.LEADING)
                expect_shape("mean", step.mean, step.wanted.features(shared) + len(step.terms))


@dataclass(frozen=True, eq=False)
class FitRequest(Checked):
    state: FitState
    wanted: Array  # (models,): a `Wanted`
    terms: Array  # which of the pool's candidates have columns, in whichever model

    def terms_of(self, index: int) -> Array:
        """Those of the model at this `index`."""
        return np.asarray(self.terms[self.state.pool.candidates.model[self.terms] == index])

    def sizes(self, study: Study, index: int) -> tuple[int, int]:
        """For the `study`'s model at this `index`: how many weights are known, and wanted."""
        if index not in self._sizes:  # a reply's shape is needed several times in each round
            wanted = Wanted(self.wanted[index])
            shared = wanted.features(self.state.pool.group.most_shared(study, index))
            size = (shared + len(self.terms_of(index))) * (wanted != Wanted.NOTHING)
            self._sizes[index] = shared if wanted == Wanted.TERMS else 0, size
        return self._sizes[index]

    @cached_property
    def _sizes(self) -> dict[int, tuple[int, int]]:
        return {}

    def check(self, site: Witness) -> None:
        pool = self.state.pool
        expect(pool.group.clearance, "this group lends nothing")
        expect_whole("wanted", self.wanted, 0, Wanted.LEADING, len(self.state.paths))
        for index in np.flatnonzero(self.wanted == Wanted.LEADING).tolist():
            allowed = takes_shortcuts(pool.group.kernels, site.rows.study, index)
            expect(allowed, "there is no shortcut")
        expect_whole("terms", self.terms, 0, len(pool.cleared) - 1, range(len(pool.cleared) + 1))
        expect(np.all(np.diff(self.terms) > 0), "the terms do not rise")


@dataclass(frozen=True, eq=False)
class LentLoss(Record):
    """A `Quadratic` for unit noise."""

    precision: Array  # its triangle, after the rows that are known
    shift: Array
    totals: Array  # (3,): its squares, its rows, and how far the loss would still move


@dataclass(frozen=True, eq=False)
class LentLosses(Record):
    models: tuple[LentLoss, ...]


@dataclass(frozen=True, eq=False)
class _Followed:
    """A step as one site took it."""

    step: NewtonStep
    design: Design
    weights: Array  # the site's own
    predictions: dict[int, Array] = field(default_factory=dict)  # for each chunk


class Lender:
    """Follows the steps of the model at an `index` on a site's `rows`, for a `pool`'s group."""

    def __init__(self, rows: Rows, pool: TermPool, index: int) -> None:
        group, self._pool, self._index = pool.group, pool, index
        guarded = group.clearance is None or group.clearance.few_events
        targets = lent_targets(rows, group.kernels.layout, group.members, guarded)[index]
        self.model = SiteModel(rows, group.kernels, index, group.own, targets, LENDING_CHUNKS)
        self._member, self._within = group.members.index(rows.place), float(group.within[index])
        shared = group.shared_features(rows.study, index)
        self._own_shared, self.shared = int(shared[self._member]), int(shared.max())
        self._steps: tuple[NewtonStep, ...] = ()
        self._followed: list[_Followed] = []
        self._last: tuple[object, Departures | RowDepartures] | None = None
        self._curvature: tuple[object, Curvature] | None = None

    @classmethod
    def at(cls, rows: Rows, state: FitState, index: int, steps: int | None = None) -> "Lender":
        """That of the model at `index` on these `rows`, after the first `steps` of a `state`."""
        pool = state.pool
        lender = rows.latest(("lender", index), pool.group.digest, lambda: cls(rows, pool, index))
        lender._pool, lender._steps = pool, state.paths[index].steps[:steps]
        # A quadratic loss is the same wherever the path has been.
        if not lender.model.likelihood.is_quadratic:
            lender._follow(lender._steps)
        return lender

    def forget(self) -> None:
        """Free its matrices. `at` would follow the steps again."""
        self.model.rows.forget(("lender", self._index))

    @property
    def latest(self) -> tuple[Design, Array]:
        """The design of the last step, and the site's own weights after it."""
        self._follow(self._steps)
        return self._followed[-1].design, self._followed[-1].weights

    @property
    def curvature(self) -> Curvature:
        """That which was last sent in full, for the steps so far."""
        full = [at for at, each in enumerate(self._followed) if each.step.wanted == Wanted.ALL]
        steps = max(full, default=0)
        if self._curvature is None or self._curvature[0] != self._key(steps):
            design, path = self._design(np.zeros(0, np.int64)), partial(self.path, steps=steps)
            found = self.model.departures(design, path, None, np.zeros(len(design.part)))[1]
            self._curvature = self._key(steps), found
        return self._curvature[1]

    def path(self, index: int, steps: int | None = None) -> Array:
        """The `Path` of the chunk with this `index`, or its first `steps`."""
        followed = self._followed[:steps]
        for each in followed:
            if index not in each.predictions:
                each.predictions[index] = self.model.predictions(each.design, each.weights, index)
        return self.model.path(index, [each.predictions[index] for each in followed])

    def lent(self, terms: Array, wanted: Wanted) -> Quadratic:
        """The `wanted` loss in the group's features and these `terms`, about the last step."""
        design, shared = self._design(terms, wanted), wanted.features(self.shared)
        places = np.flatnonzero(self._pool.lent_by(self._member)[terms])
        leading = np.arange(wanted.features(self._own_shared))
        columns = np.append(leading, design.features.size + places)
        loss = self._departures(terms, wanted).integrated(columns, self._loading(design)[columns])
        return loss.placed(np.append(leading, shared + places), shared + len(terms))

    def _follow(self, steps: tuple[NewtonStep, ...]) -> None:
        for turn, step in enumerate(steps):
            if [each.step.digest for each in self._followed[turn : turn + 1]] != [step.digest]:
                del self._followed[turn:]
                self._followed.append(self._taken(step))
        del self._followed[len(steps) :]

    def _taken(self, step: NewtonStep) -> _Followed:
        """The site's own version of the group's next `step`."""
        design, own = self._design(step.terms, step.wanted), step.wanted.features(self._own_shared)
        centre, terms = np.zeros(len(design.part)), slice(design.features.size, design.shareable)
        centre[:own], centre[terms] = step.mean[:own], step.term_weights
        weights = self._departures(step.terms, step.wanted).weights(centre * self._loading(design))
        # Terms without weight would only slow every later pass.
        used = np.ones(len(weights), bool)
        used[terms] = step.term_weights != 0
        return _Followed(step, self._design(step.terms[used[terms]], step.wanted), weights[used])

    def _design(self, terms: Array, wanted: Wanted = Wanted.ALL) -> Design:
        leading = LEADING_FEATURES if wanted == Wanted.LEADING else None
        return self.model.design(self._pool.candidates.take(terms).terms, leading)

    def _loading(self, design: Design) -> Array:
        loading = np.ones(len(design.part))
        loading[1 : design.features.size] = np.sqrt(self._within)
        return loading

    def _key(self, steps: int | None = None) -> tuple[bytes, ...]:
        """What the loss after so many `steps` depends on."""
        followed = [] if self.model.likelihood.is_quadratic else self._followed[:steps]
        return tuple(each.step.digest for each in followed)

    def _departures(self, terms: Array, wanted: Wanted) -> Departures | RowDepartures:
        """Under the tuned prior, never a revised one: each other prior would give new sums."""
        wanted = Wanted.TERMS if self.model.likelihood.is_quadratic else wanted
        key = self._key(), terms.tobytes(), wanted
        if self._last is None or self._last[0] != key:
            design = self._design(terms, wanted)
            features = np.where(
                np.arange(design.features.size) < self._own_shared, 1 - self._within, 1
            )
            features[0] = design.features.own_level if self._own_shared else 1
            variances = np.concatenate([features, np.zeros(len(terms)), design.own_variances])
            held = self.curvature if wanted == Wanted.TERMS else None
            departures, curvature = self.model.departures(design, self.path, held, variances)
            self._last = key, departures
            if wanted == Wanted.ALL:
                self._curvature = self._key(), curvature
        return self._last[1]


class FitQuery(SummedQuery[FitRequest, LentLosses]):
    name = "fit"
    sends = (
        "The gradient and curvature of each model's loss, in the weights that this site's peer "
        "group shares, with at least three rows behind each weight. Rare levels are left out, and "
        "extreme values are pulled in."
    )
    max_rounds = MOST_STEPS
    request = FitRequest
    reply = LentLosses

    def members(self, study: Study, request: FitRequest) -> Members:
        return request.state.pool.group.members

    def reply_shapes(self, study: Study, request: FitRequest) -> Shapes:
        shapes: Shapes = {}
        for index in range(len(request.wanted)):
            known, size = request.sizes(study, index)
            entries = triangle_size(size) - triangle_size(known)
            own = {"precision": (entries,), "shift": (size,), "totals": (3,)}
            shapes |= {f"models#{index}.{name}": shape for name, shape in own.items()}
        return shapes

    def compute(self, rows: Rows, request: FitRequest) -> LentLosses:
        return LentLosses(tuple(_lent_loss(rows, request, at) for at in range(len(request.wanted))))


def _lent_loss(rows: Rows, request: FitRequest, index: int) -> LentLoss:
    if (wanted := Wanted(request.wanted[index])) == Wanted.NOTHING:
        return LentLoss(np.zeros(0), np.zeros(0), np.zeros(3))
    lender = Lender.at(rows, request.state, index)
    model, known = lender.model, request.sizes(rows.study, index)[0]
    loss = lender.lent(request.terms_of(index), wanted) * model.noise
    used = np.count_nonzero(~np.isnan(model.targets[rows.leading(LENDING_CHUNKS)]))
    squares = loss.squares if model.likelihood.is_quadratic else 0
    totals = np.array([squares, used * model.worth, model.unsettled(lender.path, LENDING_CHUNKS)])
    precision = triangle(loss.precision)[triangle_size(known) :]
    return LentLoss(precision, loss.shift, totals * bool(lender.shared))


FIT = FitQuery()
