"""mapping.toml: one site's own names, codes and units."""

import codecs
import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, Strict, field_validator

from causalrff.common.names import quoted
from causalrff.common.study.settings_file import Number, Settings
from causalrff.common.study.tables import Code, Name, SettingsTable

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
# Python's codecs also include base64, escapes and the like.
_TEXT_ENCODINGS = re.compile(r"ascii|(utf-(8|16|32)|cp|iso8859|mac|koi8|gb|big5|shift_jis|euc).*")


class ColumnMapping(SettingsTable):
    """One column's name, codes and units at a site."""

    column: Name | None = None
    values: dict[str, Code] = Field(default_factory=dict)
    missing: tuple[Code, ...] = ()
    scale: Number = 1.0
    offset: Number = 0.0  # added after scaling
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    recorded: Annotated[bool, Strict()] = True

    @property
    def codes(self) -> list[str]:
        """The site's codes that the table gives a meaning."""
        return [*self.values, *self.missing]

    def _faults(self) -> Iterator[str]:
        if self.scale == 0:
            yield "scale cannot be 0. It multiplies this site's numbers into the study's units."
        if not self.recorded and self.model_fields_set != {"recorded"}:
            yield "recorded = false leaves nothing to read. Remove it, or the other keys."
        for code in self.values.keys() & set(self.missing):
            yield f"{quoted(code)} is in both values and missing. Keep one."


class SiteMapping(Settings):
    """Keys at the top describe the file. Each table is named after a column of the study."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, ColumnMapping] = Field(init=False)

    format: Literal[1] = 1
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    encoding: Name | None = None
    sheet: Code | None = None
    distinct_by: Name | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            known = _TEXT_ENCODINGS.fullmatch(codecs.lookup(name).name)
        except (LookupError, ValueError):
            known = None
        if not known:
            raise ValueError(f'{quoted(name)} is not an encoding. Write "utf-8" or "cp1252", say.')
        return name

    @property
    def columns(self) -> dict[str, ColumnMapping]:
        """The tables, by the study's name for each column."""
        return self.__pydantic_extra__


MAPPING_TEMPLATE = """\
# This site's names, codes and units, as the studies know them. It never leaves the site.
# Nothing is needed here for a column that already has the study's name, labels and units.
format = 1

# decimal = ","        # only if numbers such as 1,234 could be read in two ways
# date_order = "dmy"   # only if dates such as 01/02/2024 could be read in two ways
# encoding = "cp1250"  # only if accents are misread
# sheet = "Patients"   # only if several sheets of a workbook have the study's columns

# [SEX]                               # the study's name for the column
# column = "sesso"                    # its name in this site's file
# values = { "1" = "M", "2" = "F" }   # this site's code = the study's label
# missing = ["9"]                     # codes for unknown

# [CREATININE]
# scale = 0.0113                      # the study's value = this site's * scale + offset
# offset = 0

# [SMOKER]
# recorded = false                    # a covariate that this site does not have
"""
