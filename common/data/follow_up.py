"""How long each patient was followed: from a column of times, or from two columns of dates."""

from collections.abc import Callable, Iterator, Mapping

import polars as pl

from causalrff.common.data.dates import SECONDS_A_DAY, DateDecoder
from causalrff.common.data.decoders import NumberDecoder
from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import Field, Role
from causalrff.common.names import quoted
from causalrff.common.records import Array
from causalrff.common.study.tables import DAYS_IN

Cells = Callable[[Field], pl.Series]  # of one batch

# One date minus another, as pandas, polars and databases give it: "12 days, 3:00:00".
_DURATION = r"^(?:(-?\d{1,6}) days?,? ?)?\+?(?:(\d{1,6}):(\d\d):(\d\d(?:\.\d+)?))?$"


class FollowUp:
    """Reads those of `fields` that give the time, in `unit`.

    `orders` has the order of day and month for any field, by its name, in which it is known.
    """

    def __init__(self, fields: list[Field], unit: str, orders: Mapping[str, str]) -> None:
        self._seconds = DAYS_IN[unit] * SECONDS_A_DAY
        self.numbers = [NumberDecoder(f, clip=False) for f in fields if f.role is Role.TIME]
        dated = (field for field in fields if field.role in (Role.START, Role.END))
        self._dates = [DateDecoder(field, orders.get(field.name)) for field in dated]
        if self._dates:
            start, end = (decoder.field for decoder in self._dates)
            self._negative = Fault(
                end.subject,
                f"an end before its start ({quoted(start.column)})",
                "Correct the dates, or leave the wrong one blank. If most are wrong, check that "
                "the columns are not swapped, and set date_order at the top of the mapping.",
            )
        else:
            time = self.numbers[0].field
            self._negative = Fault(
                time.subject,
                "a negative time",
                "Correct the cells, or leave them blank. If it is a code for unknown, list it "
                f"under {time.mapping_table} (missing = [-1]).",
            )

    @property
    def orders(self) -> dict[str, str]:
        """The order of day and month in each field that has shown one, by its name."""
        return {decoder.field.name: decoder.order for decoder in self._dates if decoder.order}

    def observe(self, cells: Cells) -> bool:
        """Learn from a batch's `cells`. Says if all the batches so far can now be read."""
        ready = [decoder.observe(cells(decoder.field)) for decoder in self._dates]
        return all(ready)

    def decode(self, cells: Cells, lines: pl.Series, checked: pl.Series) -> Array:
        """The time in each row of `cells`, or NaN. Faults in `checked` `lines` are noted."""
        read = self._between_dates if self._dates else self._from_times
        time, shown = read(cells, lines, checked)
        self._negative.add((time < 0) & checked, lines, shown)
        # A private site goes on past faults. Adding zero makes 0 of -0.
        return (time.set(time < 0, None) + 0.0).to_numpy()

    def faults(self) -> Iterator[Fault]:
        """After reading: the faults of dates, and of times that run backwards."""
        found = [fault for decoder in self._dates for fault in decoder.faults() if fault.count]
        # Dates that were misread would also seem to run backwards, for no fault of their own.
        yield from found or [self._negative]

    def _from_times(
        self, cells: Cells, lines: pl.Series, checked: pl.Series
    ) -> tuple[pl.Series, pl.Series]:
        decoder = self.numbers[0]
        written = cells(decoder.field)
        if written.dtype != pl.String or not written.str.contains(":|day").any():
            return decoder.decode(written, lines, checked), written
        parts = written.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64, strict=False)
        days, hours, minutes, seconds = parts.fill_null(0)
        elapsed = days * SECONDS_A_DAY + hours * 3600 + minutes * 60 + seconds
        is_duration = parts.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        numbers = decoder.decode(written.set(is_duration, None), lines, checked)
        return self._in_unit(elapsed).zip_with(is_duration, numbers), written

    def _between_dates(
        self, cells: Cells, lines: pl.Series, checked: pl.Series
    ) -> tuple[pl.Series, pl.Series]:
        written = [cells(decoder.field) for decoder in self._dates]
        start, end = (
            d.decode(c, lines, checked) for d, c in zip(self._dates, written, strict=True)
        )
        clock = end["clock"] - start["clock"] - (end["offset"] - start["offset"]).fill_null(0)
        if self._seconds >= SECONDS_A_DAY:
            # Or a death dated on the day of an afternoon's admission would come before it.
            clock = clock.set((start["clock"] == 0) | (end["clock"] == 0), 0.0)
        elapsed = (end["day"] - start["day"]).cast(pl.Float64) * SECONDS_A_DAY + clock
        return self._in_unit(elapsed), written[0].cast(pl.String) + " to " + written[1].cast(
            pl.String
        )

    def _in_unit(self, seconds: pl.Series) -> pl.Series:
        # By numpy, since polars multiplies by the reciprocal, and day 30 must not fall short of 30.
        return pl.Series(seconds.to_numpy() / self._seconds, nan_to_null=True)
