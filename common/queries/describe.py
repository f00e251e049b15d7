"""Describe: the counts and moments that scaling and the baseline table need."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.scaling import encode, encoded_columns
from causalrff.common.queries.base import Query
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class DescribeRequest(Record):
    """The plan says it all."""


@dataclass(frozen=True, eq=False)
class Moments(Record):
    """By arm, control first. The columns are the encoded covariates, and then the outcome."""

    counts: Array  # (2,)
    means: Array  # (2, columns), of the values that are present
    products: Array  # (2, columns, columns), summed about those means; a gap adds nothing
    outcome_powers: Array  # (2, 2): summed third and fourth powers about the mean
    excluded: Array  # (reasons,)
    min_cell: Array  # ()


class Describe(Query[DescribeRequest, Moments]):
    name = "describe"
    sends = (
        "For each arm: the number of patients, and the means and summed cross-products of the "
        "covariates, their gaps and the outcome, with the outcome's summed third and fourth "
        "powers. Also how many rows were left out for each reason, and the policy's min_cell."
    )
    max_rounds = 1
    request = DescribeRequest
    reply = Moments

    def check_request(self, study: Study, request: DescribeRequest) -> None:
        """It has no arrays to check."""

    def reply_shapes(self, study: Study, request: DescribeRequest) -> Shapes:
        size = len(encoded_columns(study)) + 1
        return {
            "counts": (2,),
            "means": (2, size),
            "products": (2, size, size),
            "outcome_powers": (2, 2),
            "excluded": (len(study.exclusion_reasons),),
            "min_cell": (),
        }

    def check_reply(self, study: Study, request: DescribeRequest, reply: Moments) -> None:
        super().check_reply(study, request, reply)
        for counts in (reply.counts, reply.excluded, reply.min_cell):
            expect(counts.dtype.kind == "i" and np.all(counts >= 0), "a count is not a count")
        expect(np.all(np.einsum("aii->ai", reply.products) >= 0), "a sum of squares is negative")

    def compute(self, rows: Rows, request: DescribeRequest) -> Moments:
        columns = encoded_columns(rows.study)

        def arms(index: int) -> list[Array]:
            chunk = rows.chunk(index)
            values = np.column_stack([encode(columns, chunk.covariates), chunk.outcome])
            return [values[chunk.treatment == arm] for arm in (0, 1)]

        def sums(index: int) -> tuple[Array, Array]:
            both = arms(index)
            present = np.array([np.sum(~np.isnan(values), axis=0) for values in both])
            return np.array([np.nansum(values, axis=0) for values in both]), present

        # Two passes, because raw sums of squares lose the variance of a column with a large offset.
        def spreads(index: int) -> tuple[Array, Array]:
            both = [np.nan_to_num(v - mean) for v, mean in zip(arms(index), means, strict=True)]
            powers = [[np.sum(v[:, -1] ** 3), np.sum(v[:, -1] ** 4)] for v in both]
            return np.array([v.T @ v for v in both]), np.array(powers)

        totals, present = rows.total(sums)
        means = totals / np.maximum(present, 1)
        products, powers = rows.total(spreads)
        counts = np.array([rows.count - rows.treated, rows.treated])
        excluded = np.array(rows.cohort.excluded, np.int64)
        return Moments(counts, means, products, powers, excluded, np.array(rows.min_cell))


DESCRIBE = Describe()
