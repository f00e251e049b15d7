"""The paper's two synthetic analyses: `latent` against the number of sources, and against Δ."""

from benchmarks.accuracy import TRANSFERS, Section, on_every_core, reporting_seeds
from benchmarks.pages import plus_minus, table
from benchmarks.plots import Panel, save_lines
from benchmarks.store import Figures, column
from benchmarks.worlds import shift_world

SOURCES = (1, 2, 3, 4, 5)
SHIFTS = (0, 1, 2, 3, 4)


def measure(shift: int, sources: int, transfer: str, seed: int) -> Figures:
    world = shift_world(seed, shift, sources)
    return {"pehe": world.root_pehe(world.fit("latent", model={"transfer": transfer}))}


def _errors(shift: int, sources: int, transfer: str) -> list[float]:
    # The first two sites are never shifted, so those runs serve every Δ.
    axes = {"shift": [shift if sources > 2 else 0], "sources": [sources], "transfer": [transfer]}
    return column(on_every_core("shift", measure, **axes, seed=reporting_seeds(4)), "pehe")


def section() -> Section:
    def lines(points: list[tuple[int, int]]) -> dict[str, list[list[float]]]:
        return {name: [_errors(*at, each) for at in points] for each, name in TRANSFERS.items()}

    panels = [
        *(Panel(f"Δ = {d}", "sources", SOURCES, lines([(d, k) for k in SOURCES])) for d in (0, 4)),
        Panel("Five sources", "Δ", SHIFTS, lines([(d, 5) for d in SHIFTS])),
    ]
    save_lines("shift.png", "√PEHE", panels)

    def rows(panel: Panel) -> list[list[str]]:
        return [[f"{panel.title}, {n}", *map(plus_minus, line)] for n, line in panel.lines.items()]

    blocks = {
        "sources": table(["Sources", *SOURCES], rows(panels[0]) + rows(panels[1])),
        "shifts": table(["Δ", *SHIFTS], rows(panels[2])),
    }
    return Section(blocks)
