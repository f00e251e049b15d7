"""Stop a study whose stated probability of treatment the data contradict."""

import numpy as np
from scipy.special import bdtr, bdtrc, ndtr

from causalrff.common.errors import InputError
from causalrff.common.kernels.inputs import VALUE, Inputs
from causalrff.common.names import listed, quoted
from causalrff.common.queries.census import Roster
from causalrff.common.records import Array
from causalrff.common.study.plan import Study

# Each of the two checks stops at most about one true trial in 10,000, however many tests it makes.
FALSE_ALARMS = 1e-4

_MEND = "Correct treatment.probability, or remove it so that the propensity is fitted."
_CLUSTERS = " If whole wards or practices were randomised, name their column as `cluster`."


def check_counts(study: Study, roster: Roster, noise: float = 0.0) -> None:
    """Raise `InputError` if the arms' sizes in the `roster` contradict the `study`'s probability.

    Where clusters were randomised the sizes vary more, and `check_covariates` judges them instead.
    Each count has this `noise`, if the study is private.
    """
    if study.treatment.probability is None or study.cluster:
        return
    stated = np.array([study.treatment.shares_at(site) for site in study.sites])
    for arm in range(1, len(study.arms)):
        _check_arm(study, roster, arm, stated[:, arm], noise)


def _check_arm(study: Study, roster: Roster, arm: int, stated: Array, noise: float) -> None:
    treated, rows, level = roster.arms[:, arm], roster.rows, FALSE_ALARMS / (len(study.arms) - 1)
    given = _given(study, arm)

    def refuted(treated: Array, rows: Array, stated: Array, level: float) -> Array:
        tails = bdtr(treated, rows, stated), bdtrc(treated - 1, rows, stated)
        if noise:
            variance = rows * stated * (1 - stated) + noise**2 * len(study.sites) / np.size(rows)
            tails = ndtr(np.multiply.outer([1, -1], (treated - rows * stated) / np.sqrt(variance)))
        return np.asarray(2 * np.minimum(*tails) < level)

    # If sites' probabilities differ, the total varies less than this binomial does.
    mean = np.average(stated, weights=rows)
    odd = refuted(treated, rows, stated, level / 2 / len(rows))
    if refuted(treated.sum(), rows.sum(), mean, level / 2) and not (0 < odd.sum() < len(odd)):
        where, odd, by_site = "", np.ones(len(rows), bool), ""
    elif odd.any():
        where = f" at {listed(np.array(study.sites)[odd].tolist(), 5)}"
        odd, by_site = np.arange(len(odd)) == odd.argmax(), " It may be given for each site."
    else:
        return
    raise InputError(
        f"the arms' sizes{where} contradict the stated probability of treatment: "
        f"{treated[odd].sum() / rows[odd].sum():.0%} {given}{' at the first' * (',' in where)}"
        f", against {np.average(stated[odd], weights=rows[odd]):.0%} in the plan, which chance "
        f"does not explain. {_MEND}{by_site}{_CLUSTERS}"
    )


def check_covariates(study: Study, inputs: Inputs, allocation: Array) -> None:
    """Raise `InputError` if a covariate predicts the arm in a `study` that says it is a trial.

    Args:
        study: The plan.
        inputs: Its models' inputs.
        allocation: As in `BalanceSums`.
    """
    sums, seen, expected = allocation
    if not len(sums):
        return
    # Either variance alone is far too small, now and then, for a rare level or a rare arm.
    z = np.abs(sums) / np.sqrt(np.maximum(np.maximum(seen, expected), 1e-12))
    level, by_arm = FALSE_ALARMS / len(z), z.reshape(len(study.arms) - 1, -1)
    z, arm = by_arm.max(axis=0), int(by_arm[:, 0].argmax())
    refuted = 2 * ndtr(-z) < level
    owners = np.append(inputs.ranked, inputs.covariate[inputs.code != VALUE])
    order = np.argsort(-z[1:], kind="stable")
    names = [list(study.covariates)[at] for at in owners[order[refuted[1:][order]]]]
    if names:
        raise InputError(
            f"who was treated depends on {listed(dict.fromkeys(names), 5)}, far beyond chance, so "
            "the treatment was not given at random with the stated probability. "
            f"{_MEND}{_CLUSTERS * (not study.cluster)}"
        )
    if refuted[0] and study.cluster:
        raise InputError(
            f"far {'more' if sums[arm * len(z)] > 0 else 'fewer'} patients {_given(study, 1 + arm)}"
            " than the stated probability of treatment explains, even allowing for the clusters. "
            f"{_MEND}"
        )


def _given(study: Study, arm: int) -> str:
    return f"had {quoted(study.arms[arm])}" if study.has_several_arms else "were treated"
