"""Fit: a site's loss in its group's weights, with its own departures from them integrated out."""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np

from causalrff.common.models.design import Design
from causalrff.common.models.linear import Departures, Quadratic
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.group import TermPool
from causalrff.common.queries.lending import lent_targets
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.queries.site_model import SiteModel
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


@dataclass(frozen=True, eq=False)
class NewtonStep(Record):
    terms: Array  # which of the pool's candidates had columns
    mean: Array  # the group's weights: for its shared features, and then for those terms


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
            for step in path.steps:
                self.check_terms(index, step.terms)
                expect_shape("mean", step.mean, shared + len(step.terms))


class Wanted(IntEnum):
    NOTHING = 0
    TERMS = 1  # the features' own curvature is known, since the loss is quadratic
    ALL = 2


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
        shared = self.state.pool.group.most_shared(study, index)
        size = (shared + len(self.terms_of(index))) * (self.wanted[index] != Wanted.NOTHING)
        return shared if self.wanted[index] == Wanted.TERMS else 0, int(size)

    def check(self, site: Witness) -> None:
        pool = self.state.pool
        expect(pool.group.clearance, "this group lends nothing")
        expect_whole("wanted", self.wanted, 0, Wanted.ALL, len(self.state.paths))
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


class Lender:
    """Follows the steps of the model at an `index` on a site's `rows`, for a `pool`'s group."""

    def __init__(self, rows: Rows, pool: TermPool, index: int) -> None:
        group, self._pool = pool.group, pool
        guarded = group.clearance is None or group.clearance.few_events
        targets = lent_targets(rows, group.kernels.layout, group.members, guarded)[index]
        self.model = SiteModel(rows, group.kernels, index, group.own, targets, LENDING_CHUNKS)
        self._member, self._within = group.members.index(rows.place), float(group.within[index])
        shared = group.shared_features(rows.study, index)
        self._own_shared, self.shared = int(shared[self._member]), int(shared.max())
        self._steps: tuple[NewtonStep, ...] = ()
        self._followed: list[tuple[bytes, Design, Array, dict[int, Array]]] = []
        self._last: tuple[object, Departures] | None = None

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

    @property
    def latest(self) -> tuple[Design, Array]:
        """The design of the last step, and the site's own weights after it."""
        self._follow(self._steps)
        return self._followed[-1][1:3]

    def path(self, index: int) -> Array:
        """The `Path` of the chunk with this `index`."""
        for _, design, weights, found in self._followed:
            if index not in found:
                found[index] = self.model.predictions(design, weights, index)
        return np.column_stack(
            [self.model.no_path(index), *(each[3][index] for each in self._followed)]
        )

    def lent(self, terms: Array) -> Quadratic:
        """The loss in the group's shared features and these `terms`, about the last step."""
        design, places = (
            self._design(terms),
            np.flatnonzero(self._pool.lent_by(self._member)[terms]),
        )
        leading = np.arange(self._own_shared)
        columns = np.append(leading, design.features.size + places)
        loss = self._departures(terms).integrated(columns, self._loading(design)[columns])
        return loss.placed(np.append(leading, self.shared + places), self.shared + len(terms))

    def _follow(self, steps: tuple[NewtonStep, ...]) -> None:
        for turn, step in enumerate(steps):
            if [each[0] for each in self._followed[turn : turn + 1]] != [step.digest]:
                del self._followed[turn:]
                design = self._design(step.terms)
                centre = np.zeros(len(design.part))
                centre[: self._own_shared] = step.mean[: self._own_shared]
                centre[design.features.size : design.shareable] = step.mean[self.shared :]
                weights = self._departures(step.terms).weights(centre * self._loading(design))
                # Terms without weight would only slow every later pass.
                used = np.ones(len(weights), bool)
                used[design.features.size : design.shareable] = step.mean[self.shared :] != 0
                kept = self._design(step.terms[step.mean[self.shared :] != 0])
                self._followed.append((step.digest, kept, weights[used], {}))
        del self._followed[len(steps) :]

    def _design(self, terms: Array) -> Design:
        return self.model.design(self._pool.candidates.take(terms).terms)

    def _loading(self, design: Design) -> Array:
        loading = np.ones(len(design.part))
        loading[1 : design.features.size] = np.sqrt(self._within)
        return loading

    def _departures(self, terms: Array) -> Departures:
        """Under the tuned prior, never a revised one: each other prior would give new sums."""
        path = (
            () if self.model.likelihood.is_quadratic else tuple(each[0] for each in self._followed)
        )
        if self._last is None or self._last[0] != (path, terms.tobytes()):
            design = self._design(terms)
            features = np.where(
                np.arange(design.features.size) < self._own_shared, 1 - self._within, 1
            )
            features[0] = design.features.own_level if self._own_shared else 1
            variances = np.concatenate([features, np.zeros(len(terms)), design.own_variances])
            self._last = (
                (path, terms.tobytes()),
                Departures(self.model.loss(design, self.path), variances),
            )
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
        for index, (known, size) in enumerate(
            map(partial(request.sizes, study), range(len(request.wanted)))
        ):
            entries = triangle_size(size) - triangle_size(known)
            own = {"precision": (entries,), "shift": (size,), "totals": (3,)}
            shapes |= {f"models#{index}.{name}": shape for name, shape in own.items()}
        return shapes

    def compute(self, rows: Rows, request: FitRequest) -> LentLosses:
        found = []
        for index, wanted in enumerate(request.wanted):
            if wanted == Wanted.NOTHING:
                found.append(LentLoss(np.zeros(0), np.zeros(0), np.zeros(3)))
                continue
            lender, (known, _) = (
                Lender.at(rows, request.state, index),
                request.sizes(rows.study, index),
            )
            model = lender.model
            loss = lender.lent(request.terms_of(index)) * model.noise
            used = np.count_nonzero(~np.isnan(model.targets[rows.leading(LENDING_CHUNKS)]))
            squares = loss.squares if model.likelihood.is_quadratic else 0
            totals = np.array(
                [squares, used * model.worth, model.unsettled(lender.path, LENDING_CHUNKS)]
            ) * bool(lender.shared)
            found.append(
                LentLoss(triangle(loss.precision)[triangle_size(known) :], loss.shift, totals)
            )
        return LentLosses(tuple(found))


FIT = FitQuery()
