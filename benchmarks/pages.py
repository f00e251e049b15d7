"""Put measured tables into the docs, between marks such as <!-- ihdp --> and <!-- /ihdp -->."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

DOCS = Path(__file__).parents[1] / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(len(values)))


def plus_minus(values: Sequence[float], digits: int = 2) -> str:
    """The mean, and its standard error."""
    mean, error = mean_and_error(values)
    return f"{mean:.{digits}f} ± {error:.{digits}f}".replace("-", "−")


def signed(value: float) -> str:
    """The `value` to two decimals, with its sign."""
    return f"{value:+.2f}".replace("-", "−")


def fill(page: str, blocks: Mapping[str, str]) -> None:
    path = DOCS / page
    text = path.read_text("utf-8")
    for name, block in blocks.items():
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        start, stop = text.index(opening) + len(opening), text.index(closing)
        text = f"{text[:start]}\n{block}\n{text[stop:]}"
    path.write_text(text, "utf-8")
