"""Error against rows, against the number of random frequencies, and by kernel."""

from benchmarks.accuracy import Section, on_every_core, reporting_seeds
from benchmarks.pages import plus_minus, table
from benchmarks.plots import Panel, save_lines
from benchmarks.store import Figures, column
from benchmarks.worlds import family_world
from causalrff.common.kernels.spectra import KERNELS

ROWS = (100, 300, 1000, 3000, 10_000, 30_000)
INPUTS = (6, 20)
FREQUENCIES = (4, 16, 64, 256, 1024)


def measure(seed: int, rows: int = 1000, inputs: int = 6, **model: object) -> Figures:
    world = family_world(seed, [rows] * 3, [0] * 3, inputs=inputs)
    return {"pehe": world.root_pehe(world.fit(model=model))}


def section() -> Section:
    def runs(**axes: object) -> list[Figures]:
        return on_every_core("scale", measure, **axes)

    found = runs(rows=ROWS, inputs=INPUTS, seed=reporting_seeds(3))
    by_rows = {
        f"{inputs} covariates": [column(found, "pehe", rows=n, inputs=inputs) for n in ROWS]
        for inputs in INPUTS
    }
    found = runs(frequencies=FREQUENCIES, seed=reporting_seeds(5))
    by_count = {"6 covariates": [column(found, "pehe", frequencies=b) for b in FREQUENCIES]}
    found = runs(kernel=KERNELS, seed=reporting_seeds(5))
    by_kernel = {"6 covariates": [column(found, "pehe", kernel=kernel) for kernel in KERNELS]}
    panels = [
        Panel("Three sites", "rows a site", ROWS, by_rows, log_x=True),
        Panel("Three sites of 1,000 rows", "frequencies, B", FREQUENCIES, by_count, log_x=True),
    ]
    save_lines("scale.png", "√PEHE", panels)

    def wide(title: str, labels: list[str], lines: dict[str, list[list[float]]]) -> str:
        rows = [[name, *(plus_minus(cell, 3) for cell in line)] for name, line in lines.items()]
        return table([title, *labels], rows)

    blocks = {
        "rows": wide("Rows a site", [f"{n:,}" for n in ROWS], by_rows),
        "frequencies": wide("B", [f"{b:,}" for b in FREQUENCIES], by_count),
        "kernels": wide("Kernel", [f"`{kernel}`" for kernel in KERNELS], by_kernel),
    }
    return Section(blocks)
