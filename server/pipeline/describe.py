"""The first stage: pool the sites' moments, and refuse data that cannot support the study."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.kernels.scaling import Scaling, encoded_columns
from causalrff.common.queries.describe import DESCRIBE, DescribeRequest, Moments
from causalrff.common.records import Array, Record
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.session import Session


@dataclass(frozen=True, eq=False)
class Description(Record):
    """Columns are the encoded covariates and then the outcome; arms are control, treated."""

    counts: Array  # (sites, 2)
    present: Array  # (sites, 2, columns): how many values are not gaps
    means: Array  # (sites, 2, columns), of those values
    squares: Array  # (sites, 2, columns), summed about those means
    mean: Array  # (columns + 1,), pooled; the treatment is last
    covariance: Array  # (columns + 1, columns + 1), pooled, with gaps at the pooled mean
    outcome_kurtosis: Array  # (), about each site's and arm's own mean
    excluded: Array  # (sites, reasons)
    min_cell: Array  # (sites,)
    scaling: Scaling

    @property
    def rows(self) -> Array:
        """(sites,)"""
        return np.asarray(self.counts.sum(axis=1))

    @property
    def two_armed(self) -> Array:
        """(sites,): whether each has both arms."""
        return np.asarray(self.counts.min(axis=1) > 0)

    @property
    def input_covariance(self) -> Array:
        """(inputs, inputs): the pooled covariance of u."""
        kept, scale = self.scaling.kept, self.scaling.scale
        return np.asarray(self.covariance[np.ix_(kept, kept)] / np.outer(scale, scale))


def describe(session: Session) -> Description:
    study = session.study
    replies = session.ask_all(DESCRIBE, DescribeRequest())
    counts = np.array([reply.counts for reply in replies])
    _refuse_missing_arms(study, session.sites, counts)
    means = np.array([reply.means for reply in replies])
    gaps = _gap_columns(study)
    absent = np.where(gaps >= 0, means[:, :, gaps], 0)
    present = np.rint(counts[:, :, None] * (1 - absent))
    mean, covariance = _pool(replies, present, gaps)
    squares = np.array([np.einsum("aii->ai", reply.products) for reply in replies])
    fourth = sum(reply.outcome_powers[:, 1].sum() for reply in replies)
    spread = squares[:, :, -1].sum()
    return Description(
        counts=counts,
        present=present,
        means=means,
        squares=squares,
        mean=mean,
        covariance=covariance,
        outcome_kurtosis=np.array(counts.sum() * fourth / spread**2 if spread**2 else 0.0),
        excluded=np.array([reply.excluded for reply in replies]),
        min_cell=np.array([reply.min_cell for reply in replies]),
        scaling=_scaling(study, counts, mean, covariance),
    )


def _gap_columns(study: Study) -> Array:
    """For each column, the index of the column that marks its gaps, or -1 if it can have none."""
    columns = encoded_columns(study)
    first = len(columns) - len(study.covariates)
    return np.array([-1 if c.kind == "missing" else first + c.position for c in columns] + [-1])


def _pool(replies: list[Moments], present: Array, gaps: Array) -> tuple[Array, Array]:
    """The mean and covariance of the columns and the treatment, gaps taking the pooled mean."""
    counts = np.array([reply.counts for reply in replies])
    means = np.array([reply.means for reply in replies])
    mean = np.sum(present * means, axis=(0, 1)) / np.maximum(present.sum(axis=(0, 1)), 1)
    share = counts[:, 1].sum() / counts.sum()
    total = np.zeros((len(mean) + 1,) * 2)
    for site, arm in zip(*np.nonzero(counts), strict=True):
        # The site filled its gaps with its own mean. Moving them to the pooled mean is linear in
        # the gap indicators, so the products can be moved after the fact.
        offset = means[site, arm] - mean
        shift = np.where(gaps >= 0, -offset, 0)
        products = replies[site].products[arm]
        products = products + shift[:, None] * products[gaps]
        total[:-1, :-1] += products + products[:, gaps] * shift
        centre = np.append(offset * present[site, arm] / counts[site, arm], arm - share)
        total += counts[site, arm] * np.outer(centre, centre)
    return np.append(mean, share), total / counts.sum()


def _scaling(study: Study, counts: Array, mean: Array, covariance: Array) -> Scaling:
    sd = np.sqrt(np.maximum(np.diag(covariance), 0))
    # Rounding leaves a constant column a trace of spread, in proportion to its size.
    varies = sd > 1e-13 * np.abs(mean)
    if not varies[-2]:
        same = "nobody has the event" if mean[-2] == 0 else "everybody has the event"
        cause = same if study.outcome.type == "binary" else "it is the same for every patient"
        raise InputError(
            f"the outcome {study.outcome.column!r} is constant: {cause}, so no effect can be "
            "estimated. Check [outcome] in the study file."
        )
    kept = np.flatnonzero(varies[:-2])
    if not len(kept):
        names = ", ".join(map(repr, study.covariates))
        raise InputError(f"every covariate is constant ({names}). Declare one that varies.")
    continuous = np.array([column.kind == "continuous" for column in encoded_columns(study)])[kept]
    scale = np.where(continuous, sd[kept], 1.0)
    scale *= np.linalg.norm(sd[kept] / scale)
    arms = counts[counts.min(axis=1) > 0].sum(axis=0)
    share = np.array(arms[1] / arms.sum())
    return Scaling(kept, mean[kept], scale, np.array(mean[-2]), np.array(sd[-2]), share)


def _refuse_missing_arms(study: Study, sites: tuple[str, ...], counts: Array) -> None:
    empty = [repr(site) for site, arms in zip(sites, counts, strict=True) if not arms.sum()]
    if empty:
        raise InputError(
            f"no row is left at {', '.join(empty)}: each is ineligible, or lacks its treatment or "
            "outcome. Check the data, or leave the site out of the study."
        )
    if not np.any(counts.min(axis=1) > 0):
        raise InputError(
            "no site has both treated and control patients, so the treatment's effect cannot be "
            f"told from the site's. Check the column {study.treatment.column!r} and its labels."
        )
