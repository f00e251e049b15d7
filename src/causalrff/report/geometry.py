"""Where the page's plots put things. The templates draw them."""

import colorsys
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from causalrff.common.results import Estimate, TransferFactors
from causalrff.report.wording import decimals, fixed


@dataclass(frozen=True)
class Axis:
    """From values to percentages of a plot's width or height."""

    low: float
    high: float
    factor: float = 1  # from a value to its label

    @classmethod
    def around(cls, values: Iterable[float | None], factor: float = 1) -> Self:
        """An axis that holds `values` with a margin. Its labels are multiplied by `factor`."""
        known = [value for value in values if value is not None] or [0.0]
        low, high = min(known), max(known)
        margin = max(0.06 * (high - low), 1e-9 * abs(high)) if high > low else abs(high) / 10 or 1
        return cls(low - margin, high + margin, factor)

    @classmethod
    def of_effects(cls, effects: Iterable[Estimate], factor: float) -> Self:
        """An axis that holds zero and the intervals of `effects`, with labels times `factor`.

        An estimate with no interval may be far off, so it sets the range only if none has one.
        """
        effects = list(effects)
        ends = [end for each in effects for end in (each.ci_low, each.ci_high)]
        return cls.around([0, *(ends if any(ends) else [e.estimate for e in effects])], factor)

    def at(self, value: float) -> float:
        """Where `value` lies, as a percentage of the way from the low end to the high."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def holds(self, value: float | None) -> bool:
        """Whether `value` is known and lies on the axis."""
        return value is not None and self.low <= value <= self.high

    def ticks(self, most: int = 6) -> list[tuple[float, str]]:
        """The place and label of round numbers that cut the axis into `most` steps or fewer."""
        low, high = self.low * self.factor, self.high * self.factor
        rough = (high - low) / most
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        marks = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [(self.at(mark / self.factor), fixed(mark, decimals(step, 1))) for mark in marks]

    def unsigned_ticks(self) -> list[tuple[float, str]]:
        """`ticks` without minus signs, for a size that is drawn downwards."""
        return [(at, label.lstrip("-")) for at, label in self.ticks()]


def points(x: Axis, y: Axis, xs: Iterable[float], ys: Iterable[float]) -> str:
    """The values `xs` and `ys`, on the axes `x` and `y`, as the points of an SVG polyline.

    Its box is 100 by 100, with the origin at the top.
    """
    return " ".join(f"{x.at(a)},{100 - y.at(b):.2f}" for a, b in zip(xs, ys, strict=True))


def spaced(axis: Axis, values: Sequence[float]) -> list[int]:
    """The places of the first and last of some rising `values`, and of those with room between.

    A label takes up to 8% of the `axis`.
    """
    found = [0]
    for at, value in enumerate(values[1:-1], 1):
        if axis.at(values[found[-1]]) + 8 <= axis.at(value) <= axis.at(values[-1]) - 8:
            found.append(at)
    return [*found, len(values) - 1]


def logarithms(values: Iterable[float]) -> list[float]:
    """The base-10 logarithms of `values`. Zero is raised a little, so that it can be drawn."""
    return [math.log10(max(value, 1e-12)) for value in values]


def shade(factor: float) -> str:
    """The colour of a transfer `factor`: the page's blue, from nearly white at 0 to dark at 1."""
    channels = colorsys.hls_to_rgb(205 / 360, 0.97 - 0.67 * min(max(factor, 0), 1), 0.66)
    return "#" + bytes(round(255 * each) for each in channels).hex()


def alike_together(transfer: TransferFactors) -> Sequence[int]:
    """An order for the sites of `transfer`, in which each is next to the one most like it."""
    factors, left = transfer.factors, set(range(len(transfer.sites)))
    order = [min(sorted(left), key=lambda site: sum(factors[site]))]
    while left := left - {order[-1]}:
        order.append(max(sorted(left), key=factors[order[-1]].__getitem__))
    return order[::-1]
