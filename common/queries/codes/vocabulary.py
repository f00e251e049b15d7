"""The vocabulary. A site names, and owns up to, only codes that many of its own patients have."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from causalrff.common.errors import MalformedError
from causalrff.common.privacy.cells import ALL_BUT_FEW, LEAST_MIN_CELL, coded
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.queries.base import Checked, OwnQuery, SummedQuery, Unasked, Witness
from causalrff.common.queries.census import CENSUS, Roster, SiteCensus
from causalrff.common.queries.rows import Rows
from causalrff.common.records import (
    Array,
    Arrays,
    Record,
    Shapes,
    expect,
    expect_whole,
    nested_shapes,
)
from causalrff.common.study import limits
from causalrff.common.study.code_table import CodeTable
from causalrff.common.study.plan import Study
from causalrff.common.study.tables import check_name

# In UTF-8, a letter has up to four bytes, and a line break follows each name.
_MOST_NAME_BYTES = 4 * limits.MAX_NAME_LENGTH + 1


def code_table(rows: Rows) -> CodeTable:
    """That of a site's `rows`."""
    assert rows.cohort.code_table
    return rows.cohort.code_table


def common_codes(table: CodeTable, min_cell: int) -> list[str]:
    """Those that at least `min_cell` patients of a `table` have, whatever a policy allows."""
    common = np.flatnonzero(table.patients >= max(min_cell, LEAST_MIN_CELL))
    return [table.names[at] for at in common]


@dataclass(frozen=True, eq=False)
class CodeNames(Record):
    text: Array  # a line for each name in UTF-8, eight bytes to a number, and then zeros

    @classmethod
    def of(cls, names: Iterable[str], words: int = 0) -> Self:
        """These `names`, in at least so many `words`."""
        text = "".join(f"{name}\n" for name in names).encode()
        return cls(np.frombuffer(text.ljust(8 * max(words, -(-len(text) // 8)), b"\0"), "<i8"))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Raises `MalformedError` unless they are distinct, and few enough."""
        expect(self.text.dtype == np.int64 and self.text.ndim == 1, "the codes are not text")
        try:
            lines = self.text.tobytes().rstrip(b"\0").decode().split("\n")[:-1]
            names = tuple(map(check_name, lines))
        except ValueError:
            raise MalformedError("a code is not a name") from None
        expect(len(set(names)) == len(names) <= limits.MAX_CODES, "a code is repeated, or too many")
        return names


@dataclass(frozen=True, eq=False)
class CodeCensus(Record):
    census: SiteCensus
    unmatched: Array  # (), coded: the ids that have codes but no patient
    without: Array  # (), coded and rounded down: the patients who have no code
    common: Array  # (2,): how many `common_codes` there are, and their words as `CodeNames`


class CodeCensusQuery(OwnQuery[Unasked, CodeCensus]):
    name = "code_census"
    sends = (
        "The census. Also how many ids in the table of codes match no patient, and about how "
        "many patients have no code, with 'few' for a count under min_cell; and how many codes at "
        "least min_cell patients have, and the length of their names."
    )
    max_rounds = 1
    request = Unasked
    reply = CodeCensus

    def reply_shapes(self, study: Study, request: Unasked) -> Shapes:
        census = CENSUS.reply_shapes(study, request)
        return nested_shapes(census=census, unmatched=(), without=(), common=(2,))

    def check_reply(self, study: Study, request: Unasked, reply: CodeCensus) -> None:
        super().check_reply(study, request, reply)
        CENSUS.check_reply(study, request, reply.census)
        for name in ("unmatched", "without"):
            expect_whole(name, getattr(reply, name), ALL_BUT_FEW, limits.MAX_FILE_ROWS)
        expect_whole("common", reply.common, 0, limits.MAX_FILE_BYTES, 2)
        count, words = reply.common
        expect(words <= -(-count * _MOST_NAME_BYTES // 8), "the codes' names are too long")

    def compute(self, rows: Rows, request: Unasked) -> CodeCensus:
        table = code_table(rows)
        common = common_codes(table, rows.min_cell)
        without, step = coded(np.sum(table.counts == 0), rows.count, rows.min_cell), rows.min_cell
        return CodeCensus(
            CENSUS.compute(rows, request),
            coded(np.array(table.unmatched), 0, rows.min_cell),
            # Exact, it would leave a rare code's patients when the common ones' were taken off.
            np.where(without > 0, without - without % max(step, 1), without),
            np.array([len(common), len(CodeNames.of(common).text)]),
        )


CODE_CENSUS = CodeCensusQuery()


@dataclass(frozen=True, eq=False)
class NamesRequest(Checked):
    roster: Roster
    words: Array  # (): as the site's census gave them

    def check(self, site: Witness) -> None:
        own = CODE_CENSUS.compute(site.rows, Unasked()).common
        expect_whole("words", self.words, own[1], own[1])


class CodeNamesQuery(OwnQuery[NamesRequest, CodeNames]):
    name = "code_names"
    sends = (
        "The name of each code that at least min_cell of this site's patients have, in the order "
        "of the alphabet and with no count. No other code's name leaves."
    )
    max_rounds = 1
    request = NamesRequest
    reply = CodeNames

    def reply_shapes(self, study: Study, request: NamesRequest) -> Shapes:
        return {"text": (int(request.words),)}

    def check_reply(self, study: Study, request: NamesRequest, reply: CodeNames) -> None:
        super().check_reply(study, request, reply)
        expect(reply.names == tuple(sorted(reply.names)), "the codes are not in order")

    def compute(self, rows: Rows, request: NamesRequest) -> CodeNames:
        common = common_codes(code_table(rows), request.roster.min_cell)
        return CodeNames.of(common, int(request.words))


CODE_NAMES = CodeNamesQuery()


def readable_names(query: str, reply: Arrays) -> dict[str, object]:
    """For a line of a log: the names in a `reply` to a `query`, if it is one that holds any."""
    holds = query.removeprefix("blind_") == CODE_NAMES.name and reply
    return {"names": CodeNames.from_arrays(reply).names} if holds else {}


@dataclass(frozen=True, eq=False)
class PresenceRequest(Checked):
    roster: Roster
    codes: CodeNames

    def check(self, site: Witness) -> None:
        expect(self.codes.names, "there are no codes")


@dataclass(frozen=True, eq=False)
class Presence(Record):
    cells: Array  # (codes,): how many times min_cell patients have each, rounded down


class PresenceQuery(SummedQuery[PresenceRequest, Presence]):
    name = "code_presence"
    sends = (
        "How many patients have each code that is asked about, rounded down to a multiple of "
        "min_cell. So a code that few have here gives the same reply as one that nobody has."
    )
    max_rounds = 1
    request = PresenceRequest
    reply = Presence
    encoding = WHOLE

    def reply_shapes(self, study: Study, request: PresenceRequest) -> Shapes:
        return {"cells": (len(request.codes.names),)}

    def compute(self, rows: Rows, request: PresenceRequest) -> Presence:
        table = code_table(rows)
        patients = table.patients[table.places(request.codes.names)]
        return Presence(patients // request.roster.min_cell)


CODE_PRESENCE = PresenceQuery()


@dataclass(frozen=True, eq=False)
class Vocabulary(Checked):
    """The codes that the sites proved to be common at one of them. No other is asked about."""

    request: PresenceRequest
    total: Presence
    receipts: Array

    @property
    def roster(self) -> Roster:
        return self.request.roster

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The commonest first."""
        order = np.argsort(-self.total.cells, kind="stable")[: np.count_nonzero(self.total.cells)]
        return tuple(self.request.codes.names[at] for at in order)

    def check(self, site: Witness) -> None:
        site.confirm(CODE_PRESENCE, self.request, self.total, self.receipts)
