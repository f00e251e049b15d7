"""How a run's budget is split. It follows from the approved plan, and from nothing else."""

from collections import Counter
from statistics import fmean

from causalrff.common.study.plan import Study

_PURPOSES = {"fit": "The models", "pursue": "The search for bends", "score": "Average effects"}
_PURPOSES["proxies"] = "The proxies"


def shares(study: Study) -> dict[str, float]:
    """Each query's share of what one outcome of the `study` may spend, over all of its rounds.

    Noise in the scores goes straight into the interval. Noise in the models reaches it only as a
    product of two errors, or in a trial as a loss of precision. Within that order the weights are
    round numbers, tuned on `benchmarks.worlds` with seeds below 1000 and on the stroke trial.
    """
    observed, kind = study.treatment.probability is None, study.outcome.kind
    continuous = fmean(each.type == "continuous" for each in study.covariates.values())
    # Bends lie mostly in continuous covariates, and an event shows them less than a measurement.
    bends = (40 if kind.is_risk else 20) if observed else 6
    weights = {
        "census": 2.5,
        "tally": 2.5,
        "life_table": 4 * kind.is_timed,
        "ranks": 4 * bool(continuous or not kind.is_risk),
        "describe": 3,
        "fit": 28 if observed else 20,
        "pursue": 2 + continuous * bends,
        "score": (36 if observed else 50) + 8 * bool(study.subgroups) + 8 * kind.is_timed,
        "proxies": 120 * (study.confounding == "latent"),
    }
    return {name: weight / sum(weights.values()) for name, weight in weights.items() if weight}


def outcome_share(study: Study, outcome: int) -> float:
    """That of the `study`'s own `outcome`, 0, or of a secondary one. These halve its budget."""
    if not study.secondary:
        return 1.0
    return 0.5 / len(study.secondary) if outcome else 0.5


def split(study: Study) -> dict[str, float]:
    """The share of a `study`'s budget that each purpose takes, in a reader's words."""
    found, own = Counter[str](), outcome_share(study, 0)
    for name, share in shares(study).items():
        found.update({_PURPOSES.get(name, "Counts and scales"): own * share})
    return {**found, **({"Secondary outcomes": 1 - own} if study.secondary else {})}


def outcome_plan(study: Study, outcome: int) -> Study:
    """The `study` as it is run for its own `outcome`, 0, or for a secondary one."""
    if not outcome:
        return study
    return study.model_copy(update={"outcome": study.secondary[outcome - 1], "subgroups": ()})
