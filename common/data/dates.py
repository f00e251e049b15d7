"""Dates as people write them. polars parses each, once the order of day and month is known."""

from collections import Counter
from collections.abc import Iterator
from datetime import date

import polars as pl

from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import Field
from causalrff.common.data.labels import MISSING_WORDS
from causalrff.common.data.numbers import stored_text
from causalrff.common.names import fold

ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
SECONDS_A_DAY = 86_400

# Outside these years lie the placeholders for unknown: 1900-01-01, 2099-12-31 and 9999-12-31.
_FIRST_YEAR, _LAST_YEAR = 1901, 2098
_EXCEL_ORIGIN = (date(1899, 12, 30) - date(1970, 1, 1)).days
# From 1982. A smaller number could as well be R's, SAS's or Stata's, which count from other days.
_SERIALS = 30_000, (date(_LAST_YEAR, 12, 31) - date(1899, 12, 30)).days
# Three days in five are past the 12th. With far fewer, those that are may be slips.
_LEAST_TELLING_SHARE = 0.1
_LEAST_SWAPPED = 10  # that so many days all fall by the 12th is a chance of 1 in 10,000

_PLAIN_FORMATS = ("%Y-%m-%d", "%d-%B-%Y", "%B-%d-%Y", "%Y-%B-%d", "%d-%B-%y", "%B-%d-%y")
_ORDERED_FORMATS = {
    "dmy": ("%d-%m-%Y", "%d-%m-%y"),
    "mdy": ("%m-%d-%Y", "%m-%d-%y"),
    "ymd": ("%y-%m-%d",),
}
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")
_PARTS = (
    r"^(?<day>.+?)(?:(?:,? at |,? |t|:)(?<clock>\d\d?:\d\d[\d:.]*(?: ?[ap]m)?) ?"
    r"(?<zone>z|utc|gmt|(?<hours>[+-]\d\d):?(?<minutes>\d\d)?)?)?$"
)
_DAY_AND_MONTH = r"^(\d\d?)[-./ ]+(\d\d?)[-./ ]+\d"


class DateDecoder:
    """Reads the dates of a `field`, which are in `order` if that is known before any is seen."""

    def __init__(self, field: Field, order: str | None) -> None:
        self.field, self.order = field, field.mapping.date_order or order
        codes = field.mapping.codes
        meanings = [field.mapping.values.get(code, "") for code in codes]
        self._meanings = dict(zip(_spelt(codes), _spelt(meanings), strict=True))
        self._seen: Counter[str] = Counter()
        self._unreadable = Fault(
            field.subject,
            f"not a date from {_FIRST_YEAR} to {_LAST_YEAR}",
            "Write it as 2024-01-31. If it stands for unknown, list it under "
            f'{field.mapping_table} (missing = ["9999-12-31"]).',
        )
        self._ambiguous = Fault(
            field.subject,
            "an ambiguous date (the day or the month could come first)",
            f'Say which under {field.mapping_table}, or at its top: date_order = "dmy" for day '
            'first, or "mdy" for month first.',
        )
        self._reversed = Fault(
            field.subject,
            "a date with its day and month the other way round from the column's",
            f"Write all of the column's dates in one order, and check any date_order under "
            f"{field.mapping_table}.",
        )
        self._swapped = Fault(
            field.subject,
            "a date that a spreadsheet has probably turned round (it left those past the 12th as "
            "text, and converted only the others)",
            "Export the data again, with dates such as 2024-01-31.",
        )

    def observe(self, cells: pl.Series) -> bool:
        """Learn the order from `cells`. Says if all the cells so far can now be read."""
        if self.order is None:
            pairs = self._text(cells).str.extract_groups(_DAY_AND_MONTH).struct.unnest()
            first, second = pairs.cast(pl.UInt8, strict=False)
            self._seen["dmy"] += int(((first > 12) & (second <= 12)).sum())
            self._seen["mdy"] += int(((first <= 12) & (second > 12)).sum())
            self._seen["either"] += int(((first <= 12) & (second <= 12) & (first != second)).sum())
            likelier = max(("dmy", "mdy"), key=self._seen.__getitem__)
            if self._seen[likelier] > _LEAST_TELLING_SHARE * self._seen["either"]:
                self.order = likelier
        return self.order is not None or not self._seen["either"]

    def decode(self, cells: pl.Series, lines: pl.Series, checked: pl.Series) -> pl.DataFrame:
        """Each of `cells` as a `day` since 1970, seconds on the `clock`, and seconds of `offset`.

        The day is null if it is missing, and the offset if no zone is written. Faults in `checked`
        `lines` are noted.
        """
        text = self._text(cells)
        distinct = text.unique().drop_nulls().to_frame("text")
        found = text.to_frame("text").join(_parsed(distinct), "text", "left", maintain_order="left")
        own = found[self.order or "dmy"]
        other = found["dmy" if self.order == "mdy" else "mdy"]
        day = found["plain"].fill_null(own).fill_null(found["serial"])
        unread = day.is_null() & text.is_not_null() & checked
        self._unreadable.add(unread & other.is_null(), lines, cells)
        self._reversed.add(unread & other.is_not_null(), lines, cells)
        if self.order is None:
            self._ambiguous.add((own != other) & checked, lines, cells)
            day = day.set(own != other, None)  # a private site goes on past faults
        converted = found["plain"].fill_null(found["serial"]).cast(pl.Date).dt.day()
        self._swapped.add((converted <= 12) & checked, lines, cells)
        self._seen["converted late"] += int((converted > 12).sum())
        self._seen["text early"] += int((own.cast(pl.Date).dt.day() <= 12).sum())
        self._seen["text"] += own.count()
        return found.select("clock", "offset", day=day)

    def faults(self) -> Iterator[Fault]:
        """After reading: the cells that have no right reading."""
        yield from (self._unreadable, self._reversed, self._ambiguous)
        split = self._seen["text"] and not self._seen["text early"] + self._seen["converted late"]
        if split and self._swapped.count >= _LEAST_SWAPPED:
            yield self._swapped

    def _text(self, cells: pl.Series) -> pl.Series:
        """`cells` in one spelling, as the mapping translates them, and null where missing."""
        text = _spelt(cells if cells.dtype == pl.String else stored_text(cells))
        text = text.replace(self._meanings) if self._meanings else text
        return text.set(text.is_in([*MISSING_WORDS, "nat"]), None)


def _spelt(cells: pl.Series | list[str]) -> pl.Series:
    text = pl.Series(cells, dtype=pl.String).fill_null("")
    if unusual := set(text.filter(text.str.contains(r"[^ -~]|  "))):
        text = text.replace({cell: fold(cell) for cell in unusual})
    # So that the code 9999-12-31 is found in a column of timestamps too.
    return text.str.to_lowercase().str.strip_chars().str.replace(r"[ t]00:00:00(\.0+)?$", "")


def _parsed(cells: pl.DataFrame) -> pl.DataFrame:
    """Every reading of each `text`: as a `plain` date, in each order, and as Excel's `serial`."""
    text, day, clock = pl.col("text"), pl.col("day"), pl.col("clock").str.replace(" ", "")
    parts = cells.with_columns(text.str.extract_groups(_PARTS).struct.unnest())
    time = pl.coalesce(clock.str.to_time(form, strict=False) for form in _CLOCK_FORMATS)
    parts = parts.with_columns(
        day=pl.when(time.is_not_null() | clock.is_null()).then(day),
        clock=time.cast(pl.Int64) / 1e9,
        number=text.str.replace(",", ".").cast(pl.Float64, strict=False),
    )
    days = parts.select(day.unique()).with_columns(words=_words(day))
    days = days.select(
        day,
        plain=_first_reading(_PLAIN_FORMATS),
        **{order: _first_reading(forms) for order, forms in _ORDERED_FORMATS.items()},
    )
    serial = pl.when(pl.col("number").is_between(*_SERIALS)).then("number")
    hours, minutes = (pl.col(part).cast(pl.Int64, strict=False) for part in ("hours", "minutes"))
    minutes = pl.when(hours < 0).then(-minutes).otherwise(minutes).fill_null(0)
    return parts.join(days, "day", "left").select(
        text,
        "plain",
        *_ORDERED_FORMATS,
        serial=serial.floor().cast(pl.Int32) + _EXCEL_ORIGIN,
        clock=pl.coalesce((serial % 1 * SECONDS_A_DAY).round(), "clock", 0.0),
        offset=pl.when(pl.col("zone").is_not_null()).then(3600 * hours.fill_null(0) + 60 * minutes),
    )


def _words(day: pl.Expr) -> pl.Expr:
    """The year, month and day with hyphens between, from 20240131, 31JAN2024 or "Jan 31st, 24"."""
    return (
        day.str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1 $2 $3")
        .str.replace(r"(\d)(st|nd|rd|th)\b( of)?", "$1")
        .str.replace(r"[a-z]+", " $0 ")
        .str.replace(" sept ", " sep ")
        # Not spaces, which a format lets match nothing: "March 2020" would be the 20th, in '20.
        .str.replace_all(r"[-./, 年月日]+", "-")
        .str.strip_chars("-")
    )


def _first_reading(formats: tuple[str, ...]) -> pl.Expr:
    readings = (pl.col("words").str.to_date(form, strict=False) for form in formats)
    likely = (pl.when(r.dt.year().is_between(_FIRST_YEAR, _LAST_YEAR)).then(r) for r in readings)
    return pl.coalesce(likely).cast(pl.Int32)
