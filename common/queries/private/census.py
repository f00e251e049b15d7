"""Count, tally, locate, gauge and correlate: what a private run learns of the columns."""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.models.format1.scaling import Column, Scaling, encode, encoded_columns
from causalrff.common.privacy.exact import UnitRows
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.private.release import Release
from causalrff.common.queries.rows import Chunk, Rows
from causalrff.common.records import Array, Arrays, Record, Shapes, expect_shape
from causalrff.common.study.plan import Study

LOCATE_ROUNDS = 5
OCTAVES = 2.0 ** np.arange(-3, 13)  # the upper edge of each of `Gauge`'s bins


def arms(treatment: Array) -> Array:
    """(rows, 2) indicators, control first."""
    return np.column_stack([1 - treatment, treatment])


def columns_of(study: Study, *, continuous: bool) -> Array:
    """Indices into the encoded covariates followed by the outcome."""
    kinds = [*(column.kind for column in encoded_columns(study)), study.outcome.type]
    return np.flatnonzero([(kind == "continuous") == continuous for kind in kinds])


def _values(columns: list[Column], chunk: Chunk) -> Array:
    return np.column_stack([encode(columns, chunk.covariates), chunk.outcome])


@dataclass(frozen=True, eq=False)
class Counts(Record):
    arms: Array  # (2,)


class Count(Release[Unasked, Counts]):
    name = "count"
    sends = "The number of patients in each arm."
    max_rounds = 1
    request = Unasked
    reply = Counts

    def check_request(self, study: Study, request: Unasked) -> None:
        """It has no arrays to check."""

    def reply_shapes(self, study: Study, request: Unasked) -> Shapes:
        return {"arms": (2,)}

    def totals(self, rows: Rows, chunk: Chunk, request: Unasked) -> Arrays:
        return {"arms": UnitRows.of(arms(chunk.treatment)).total()}


@dataclass(frozen=True, eq=False)
class Tallies(Record):
    indicators: Array  # (columns that are not continuous,), over `TallyLevels.radius`


class TallyLevels(Release[Unasked, Tallies]):
    name = "tally"
    sends = "How many patients have each level of a covariate, a gap in it, or a binary outcome."
    max_rounds = 1
    request = Unasked
    reply = Tallies

    def check_request(self, study: Study, request: Unasked) -> None:
        """It has no arrays to check."""

    def reply_shapes(self, study: Study, request: Unasked) -> Shapes:
        return {"indicators": columns_of(study, continuous=False).shape}

    def radius(self, study: Study) -> float:
        """A covariate sets at most one of its indicators, and so does the outcome."""
        return math.sqrt(len(study.covariates) + 1)

    def totals(self, rows: Rows, chunk: Chunk, request: Unasked) -> Arrays:
        study = rows.study
        values = _values(encoded_columns(study), chunk)[:, columns_of(study, continuous=False)]
        return {"indicators": UnitRows.of(values / self.radius(study)).total()}


@dataclass(frozen=True, eq=False)
class Window(Record):
    centre: Array  # (continuous columns,)
    reach: Array  # (continuous columns,)


def _places(study: Study, chunk: Chunk, window: Window) -> Array:
    values = _values(encoded_columns(study), chunk)[:, columns_of(study, continuous=True)]
    return np.asarray((values - window.centre) / window.reach)


@dataclass(frozen=True, eq=False)
class Places(Record):
    places: Array  # (2, continuous columns): sums of t and of t², over √(their number)


class Locate(Release[Window, Places]):
    """t is a value's place in the window, from −1 to 1, and 0 at a gap."""

    name = "locate"
    sends = "The sum of each numeric column, and of its squares, about a given centre."
    max_rounds = LOCATE_ROUNDS
    request = Window
    reply = Places

    def check_request(self, study: Study, request: Window) -> None:
        for name, array in request.arrays().items():
            expect_shape(name, array, len(columns_of(study, continuous=True)))

    def reply_shapes(self, study: Study, request: Window) -> Shapes:
        return {"places": (2, len(request.centre))}

    def totals(self, rows: Rows, chunk: Chunk, request: Window) -> Arrays:
        places = np.clip(_places(rows.study, chunk, request), -1, 1)
        both = np.hstack([places, places**2])
        return {"places": UnitRows.of(both / math.sqrt(both.shape[1])).total()}


@dataclass(frozen=True, eq=False)
class Distances(Record):
    covariates: Array  # (continuous covariates, OCTAVES), over √(their number)
    outcome: Array  # (1, OCTAVES), or (0, OCTAVES) if it is binary


class Gauge(Release[Window, Distances]):
    name = "gauge"
    sends = "For each numeric column, a histogram of its distances from a given centre."
    max_rounds = 1
    request = Window
    reply = Distances

    def check_request(self, study: Study, request: Window) -> None:
        LOCATE.check_request(study, request)

    def reply_shapes(self, study: Study, request: Window) -> Shapes:
        outcomes = int(study.outcome.type == "continuous")
        sizes = {"covariates": len(request.centre) - outcomes, "outcome": outcomes}
        return {name: (size, len(OCTAVES)) for name, size in sizes.items()}

    def totals(self, rows: Rows, chunk: Chunk, request: Window) -> Arrays:
        distances = np.abs(_places(rows.study, chunk, request))
        inside = np.eye(len(OCTAVES))[np.searchsorted(OCTAVES[:-1], distances)]
        inside[np.isnan(distances)] = 0
        shapes, totals = self.reply_shapes(rows.study, request), {}
        for name, part in zip(shapes, np.split(inside, shapes["covariates"][:1], 1), strict=True):
            columns, size = part.shape[1], math.prod(part.shape[1:])
            totals[name] = UnitRows.of(
                part.reshape(len(part), size) / math.sqrt(columns or 1)
            ).total()
        return totals


@dataclass(frozen=True, eq=False)
class CorrelateRequest(Record):
    scaling: Scaling
    radius: Array  # ()


@dataclass(frozen=True, eq=False)
class Products(Record):
    """Of the vector (1, inputs, standardised outcome) over the radius."""

    products: Array  # (groups, size, size); the groups are the arms under "latent", or else all


class Correlate(Release[CorrelateRequest, Products]):
    name = "correlate"
    sends = "Summed cross-products of the covariates and the outcome."
    max_rounds = 1
    request = CorrelateRequest
    reply = Products

    def check_request(self, study: Study, request: CorrelateRequest) -> None:
        request.scaling.check(study)
        expect_shape("radius", request.radius)

    def reply_shapes(self, study: Study, request: CorrelateRequest) -> Shapes:
        size = request.scaling.size + 2
        return {"products": (2 if study.confounding == "latent" else 1, size, size)}

    def totals(self, rows: Rows, chunk: Chunk, request: CorrelateRequest) -> Arrays:
        scaling = request.scaling
        outcome = (chunk.outcome - scaling.outcome_mean) / scaling.outcome_sd
        inputs = scaling.inputs(rows.study, chunk.covariates)
        vector = np.column_stack([np.ones(len(outcome)), inputs, outcome]) / request.radius
        grouped = vector
        if rows.study.confounding == "latent":
            treated = chunk.treatment[:, None] == 1
            grouped = np.hstack([np.where(treated, 0, vector), np.where(treated, vector, 0)])
        return {"products": UnitRows.of(vector).total(UnitRows.of(grouped))}


COUNT, TALLY, LOCATE, GAUGE, CORRELATE = Count(), TallyLevels(), Locate(), Gauge(), Correlate()
