"""From a batch of a table's cells to rows in the study's terms."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import polars as pl

from causalrff.common.data.decoders import LabelDecoder, NumberDecoder
from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import FOLLOW_UP_ROLES, Field, Role
from causalrff.common.data.follow_up import FollowUp
from causalrff.common.data.identities import ClusterDecoder, Identities
from causalrff.common.data.rows import KEPT, ReadBatch
from causalrff.common.data.table import LINE, Table
from causalrff.common.records import Array
from causalrff.common.study.cohort import COMPETING
from causalrff.common.study.plan import Study


class BatchDecoder:
    """Decodes the `fields` of a `study`, which stand at these `positions` of a `table`."""

    def __init__(
        self, study: Study, fields: list[Field], table: Table, positions: Mapping[str, int]
    ) -> None:
        self.study, self.fields, self.table, self.positions = study, fields, table, positions
        roles = {field.role for field in fields}
        self.decoders = [
            NumberDecoder(field, clip=bool(study.privacy))
            if field.is_number
            else LabelDecoder(field, self._value_labels(field))
            for field in self.fields
            if field.role not in (Role.ID, Role.CLUSTER, *FOLLOW_UP_ROLES)
        ]
        self.follow_up = None
        if roles.intersection(FOLLOW_UP_ROLES):
            self.follow_up = FollowUp(self.fields, study.outcome.time_unit, self.table.date_orders)
        self._clusters = [ClusterDecoder(f) for f in self.fields if f.role is Role.CLUSTER]
        self._identities = [Identities(field) for field in self.fields if field.role is Role.ID]

    @property
    def decimals(self) -> set[str]:
        """After reading: the decimal marks that its numbers have shown."""
        numeric = (each for each in self._cell_decoders if isinstance(each, NumberDecoder))
        return {mark for decoder in numeric for mark in decoder.evidence.decimals}

    def observe(self, batch: pl.DataFrame) -> bool:
        """Learn from the dates in a `batch`. Says if all the batches so far can now be decoded."""
        if self.study.privacy:  # one row's date must not change how the others' are read
            return True
        return not self.follow_up or self.follow_up.observe(partial(self._cells, batch))

    def decode(self, batch: pl.DataFrame, sites: Array) -> ReadBatch:
        """The rows of a `batch`, which belong to these `sites`."""
        lines, status, time = batch[LINE], None, None
        reasons = np.full(batch.height, KEPT)
        # An ineligible row's other cells are no concern of the study's.
        checked = pl.Series(reasons == KEPT)
        failed = np.zeros((batch.height, len(self.study.eligibility)), bool)
        covariates = np.empty((batch.height, len(self.study.covariates)), order="F")
        columns = iter(covariates.T)
        found = {Role.TREATMENT: np.zeros(batch.height), Role.OUTCOME: np.zeros(batch.height)}
        # Fields come in the order of `Study.exclusion_reasons`, and then the covariates.
        for reason, decoder in enumerate(self.decoders):
            field = decoder.field
            values = decoder.decode(self._cells(batch, field), lines, checked).to_numpy()
            if field.is_status and self.follow_up:
                status = np.minimum(values, COMPETING)
                time = self.follow_up.decode(partial(self._cells, batch), lines, checked)
                values = np.where(np.isnan(time), np.nan, status)
            if field.role is Role.COVARIATE:
                np.add(values, 0.0, out=next(columns))  # adding zero makes 0 of -0
            elif field.role is not Role.CRITERION:
                found[field.role] = values + 0.0
                if reason < len(self.study.exclusion_reasons):
                    reasons[(reasons == KEPT) & np.isnan(values)] = reason
            elif field.name in self.positions:
                failed[:, reason] = ~_eligible(field, values)
                reasons[(reasons == KEPT) & failed[:, reason]] = reason
                checked = pl.Series(reasons == KEPT)
        for identities in self._identities:
            if identities.field.name in self.positions:
                identities.add(self._cells(batch, identities.field), lines, sites, checked)
        clusters = None
        for cluster in self._clusters:
            kept = pl.Series((reasons == KEPT) & (cluster.field.name in self.positions))
            clusters = cluster.decode(self._cells(batch, cluster.field), lines, kept)
        treatment, outcome = found[Role.TREATMENT], found[Role.OUTCOME]
        places = lines.to_numpy()
        return ReadBatch(
            covariates, treatment, outcome, reasons, failed, sites, places, clusters, status, time
        )

    def faults(self, decimals: set[str]) -> Iterator[Fault]:
        """After reading: those of its cells, given the `decimals` that the whole table showed."""
        for decoder in self._cell_decoders:
            yield from decoder.faults
            if isinstance(decoder, NumberDecoder) and not self.table.numbers_checked:
                for mark, doubt in decoder.doubts.items():
                    if not decoder.evidence.settles(mark, decimals):
                        yield doubt
        yield from self.follow_up.faults() if self.follow_up else ()
        for identities in self._identities:
            yield from identities.faults()
        yield from (cluster.absent for cluster in self._clusters)

    @property
    def _cell_decoders(self) -> list[LabelDecoder | NumberDecoder]:
        return [*self.decoders, *(self.follow_up.numbers if self.follow_up else ())]

    def _value_labels(self, field: Field) -> Mapping[str, str]:
        at = self.positions.get(field.name)
        return {} if at is None else self.table.value_labels.get(self.table.header[at], {})

    def _cells(self, batch: pl.DataFrame, field: Field) -> pl.Series:
        if field.name in self.positions:
            return batch[str(self.positions[field.name])]
        return pl.Series(dtype=pl.String).extend_constant(None, batch.height)


def _eligible(criterion: Field, values: Array) -> Array:
    """A missing value meets no criterion."""
    if criterion.labels:
        return values < len(criterion.eligible)
    low = -np.inf if criterion.low is None else criterion.low
    high = np.inf if criterion.high is None else criterion.high
    return (low <= values) & (values <= high)
