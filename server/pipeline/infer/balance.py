"""Standardised differences between an arm and the reference, over the sites with every arm."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.kernels.inputs import MISSING, VALUE
from causalrff.common.privacy.withholding import withhold
from causalrff.common.queries.scoring.columns import rare_inputs
from causalrff.common.records import Array
from causalrff.common.results.diagnostics import ARM_NAMES, IMBALANCE, Balance, Kind
from causalrff.server.pipeline.infer.patients import CovariateFacts
from causalrff.server.pipeline.score import Scores


def balance(covariate: CovariateFacts, scores: Scores, arm: int) -> Iterator[Balance]:
    """The lines for a `covariate` and an `arm`, from the `scores`. Lacking it has its own line."""
    basis, sums = scores.scoring.basis, scores.totals.balance.sums[:, [0, arm]]
    inputs, means = basis.layout.inputs, sums[:, :, 1:] / np.maximum(sums[:, :, :1], 1e-300)
    indicators = inputs.code != VALUE
    own = inputs.covariate[indicators] == covariate.place
    codes, rare = inputs.code[indicators][own].tolist(), rare_inputs(basis)[indicators][own]
    # Each is (before or after, arms).
    shares = dict(
        zip(codes, means[:, :, len(inputs.ranked) :][:, :, own].transpose(2, 0, 1), strict=True)
    )
    rare_codes = {code for code, flag in zip(codes, rare, strict=True) if flag}
    shown = withhold(covariate.counts, scores.scoring.roles.min_cell)

    def line(
        kind: Kind, level: str | None, found: list[float | None] | None, at: int, weighted: Array
    ) -> Balance:
        flagged = found is not None and (found[1] is None or bool(abs(found[1]) > IMBALANCE))
        before, after = (
            found if found and (kind == "continuous" or shown.has_row(at)) else (None, None)
        )
        return Balance(
            covariate=covariate.name,
            kind=kind,
            level=level,
            before=before,
            after=after,
            flagged=flagged,
            weighted={} if after is None else dict(zip(ARM_NAMES, weighted.tolist(), strict=True)),
        )

    if (values := covariate.values) and values.scale.varies:
        variances = values.variance[[0, arm]] / values.scale.sd**2
        counted = values.count[[0, arm]].all()
        found = _standardised(means[:, :, values.place], variances) if counted else None
        yield line(
            "continuous",
            None,
            found,
            0,
            values.scale.mean + values.scale.sd * means[1, :, values.place],
        )
    present = [at for at in range(len(covariate.levels)) if covariate.counts[at].any()]
    # Of two levels, either says it all.
    for at in present[len(covariate.levels) == 2 :] if len(present) > 1 else []:
        # The commonest level has no input. It is what the others leave.
        known = at not in rare_codes if at in shares else rare_codes <= {MISSING}
        share = shares.get(at, 1 - sum(shares.values(), np.zeros(means.shape[:2])))
        yield line(
            "level", covariate.levels[at], _standardised(share) if known else None, at, share[1]
        )
    if MISSING in shares and covariate.counts[-1].any():
        found = None if MISSING in rare_codes else _standardised(shares[MISSING])
        yield line("missing", None, found, -1, shares[MISSING][1])


def _standardised(means: Array, variances: Array | None = None) -> list[float | None]:
    """Both differences have the unweighted spread below them, so that only the means move."""
    if variances is None:
        variances = means[0] * (1 - means[0])
    differences, sd = means[:, 1] - means[:, 0], np.sqrt(max(variances.mean(), 0))
    if sd <= 1e-7:
        return [None, None] if abs(differences[0]) > 1e-7 else [0.0, 0.0]
    return list(differences / sd)
