"""Several arms: each comparison's bias and coverage, in small confounded studies."""

from benchmarks import arm_worlds
from benchmarks.accuracy import Section, on_every_core, reporting_seeds
from benchmarks.accuracy.questions import STUDIES, accuracy
from benchmarks.store import column


def section(count: int = STUDIES) -> Section:
    """From `count` studies of each world, or two thirds as many where they are slow."""
    lines = {}
    for world, (doses, _, estimand) in arm_worlds.WORLDS.items():
        seeds = reporting_seeds(count if (doses.arms, estimand) == (3, "ate") else count * 2 // 3)
        runs = on_every_core("arms", arm_worlds.compared, world=[world], seed=seeds)
        estimates = [key for key in runs[0] if key not in ("world", "seed")]
        lines |= {f"{world}: {key}": column(runs, key) for key in estimates}
    return accuracy("arms", lines)
