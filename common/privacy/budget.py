"""How a run's budget is split. It follows from the approved plan, and from nothing else."""

from statistics import fmean

from causalrff.common.study.plan import Study

Shares = dict[str, dict[str, float]]


def shares(study: Study) -> Shares:
    """For each operation and each array of its reply, the share of μ² over all of its rounds."""
    observed = study.treatment.probability is None
    latent = study.confounding == "latent"
    continuous = study.outcome.type == "continuous"
    numeric = fmean(c.type == "continuous" for c in study.covariates.values())
    # Curvature lies mostly in continuous covariates.
    curved = 0.25 + 0.75 * numeric
    weights: Shares = {
        "count": {"arms": 2.5},
        "tally": {"indicators": 2},
        "locate": {"places": 3 * bool(numeric or continuous)},
        "gauge": {"covariates": 2 * bool(numeric), "outcome": 2 * continuous},
        "correlate": {"products": 120 if latent else 2},
        "descend": {
            "outcome": 20,
            "outcome_misfit": 1,
            "propensity": 10 * observed,
            "propensity_misfit": 0.5 * observed,
        },
        "curvature": {"products": 4},
        "bend": {"baseline": 2 * bool(numeric), "effect": 1 * bool(numeric)},
        "scan": {"baseline": (20 if observed else 4) * curved, "effect": 7 * curved},
        "score": {
            "effect": 26 if observed else 36,
            "control": 3,
            "products": 3,
            "model": 0.5,
            "crude": 2,
            "trimmed": 1,
            "subgroups": 10 * bool(study.subgroups),
        },
    }
    total = sum(sum(arrays.values()) for arrays in weights.values())
    return {
        name: {array: weight / total for array, weight in arrays.items() if weight}
        for name, arrays in weights.items()
        if any(arrays.values())
    }
