"""Several arms: each comparison's bias and coverage, in small confounded studies."""

from benchmarks import arm_worlds
from benchmarks.accuracy import Section, on_every_core, reporting_seeds
from benchmarks.accuracy.questions import STUDIES, accuracy
from benchmarks.store import column


def section(count: int = STUDIES) -> Section:
    """From `count` studies of each world."""
    lines = {}
    for world in arm_worlds.WORLDS:
        runs = on_every_core(
            "arms", arm_worlds.compared, world=[world], seed=reporting_seeds(count)
        )
        lines |= {f"{world}: {arm}": column(runs, arm) for arm in arm_worlds.arms_of(world)}
    return accuracy("arms", lines)
