"""The one function through which a reply leaves a site."""

import weakref
from functools import partial

from causalrff.client.site.blinding import BlindCellRules, BlindFirst
from causalrff.client.site.filters import (
    Audit,
    Books,
    CellRules,
    Consent,
    Inner,
    Masking,
    Noise,
    OwnWeights,
    Refusal,
    ReplyFilter,
)
from causalrff.client.site.policy import Policy, refusal
from causalrff.common.errors import MalformedError
from causalrff.common.privacy.masks import Masks
from causalrff.common.queries.base import AnyQuery
from causalrff.common.queries.blind import BlindQuery, blind
from causalrff.common.queries.catalogue import queries_at
from causalrff.common.queries.codes import CHOOSING
from causalrff.common.queries.codes.choice import CHOICE, chosen_in
from causalrff.common.queries.codes.covariates import coded_rows
from causalrff.common.queries.feasibility import FEASIBILITY
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Record
from causalrff.common.study.with_codes import CodedStudy
from causalrff.proto.v1 import causalrff_pb2 as wire

_BEFORE_CHOICE = {FEASIBILITY, *CHOOSING, *map(blind, CHOOSING)}


class Gate:
    """One run's only way to a site's rows. There is none for a study that the policy refuses.

    Args:
        rows: The site's rows.
        policy: What the site will take part in.
        books: Its account of this run.
        masks: Its masks for this run.
    """

    def __init__(self, rows: Rows, policy: Policy, books: Books, masks: Masks) -> None:
        study = rows.study
        code, reasons = refusal(policy, study, rows.cohort)
        if code:
            raise Refusal(code, reasons)
        self._rows, self._policy, self._books, self._masks = rows, policy, books, masks
        self._queries = queries_at(study, rows.site)
        self._filters = self._around(CellRules(rows, books, masks))
        self._blind: tuple[Rows, list[ReplyFilter]] | None = None
        self._coded: Gate | None = None

    def _around(self, rules: CellRules) -> list[ReplyFilter]:
        """A request passes down this list, and its reply passes back up."""
        rows, policy, books, masks = rules.rows, self._policy, self._books, self._masks
        study = rows.study
        weakref.finalize(rules, rows.forget_all)
        return [
            Consent(books),
            *[BlindFirst(books)] * study.blinded,
            rules,
            Masking(study, masks),
            Audit(study, books),
            Noise(study, policy, books),
            OwnWeights(rows, books),
        ]

    def _way_for(self, query: AnyQuery) -> tuple[Rows, list[ReplyFilter]]:
        """Neither a blind query nor its checks are given the outcomes."""
        if not isinstance(query, BlindQuery):
            self._blind = None  # with its cache
            return self._rows, self._filters
        if self._blind is None:
            rows = self._rows.blind()
            self._blind = rows, self._around(BlindCellRules(rows, self._books, self._masks))
        return self._blind

    def _with_codes(self) -> "Gate":
        """The gate to the rows with the chosen codes. Sites told of other codes cancel no mask."""
        if self._coded is None:
            if (choice := self._books.committed(CHOICE)) is None:
                raise Refusal(wire.BAD_REQUEST, "the codes have not been chosen")
            rows = coded_rows(self._rows, chosen_in(choice))
            self._coded = Gate(rows, self._policy, self._books, self._masks.given(choice))
            self._blind = None
        return self._coded

    def query(self, name: str) -> AnyQuery:
        """The query with this `name`, if the plan allows it."""
        if name not in self._queries:
            raise Refusal(wire.BAD_REQUEST, "the plan has no such query")
        return self._queries[name]

    def answer(self, name: str, request: Record) -> Record:
        """What may leave for a `request` to the query of this `name`. A failure is a `Refusal`."""
        query, study = self.query(name), self._rows.study
        if study.codes and not isinstance(study, CodedStudy) and query not in _BEFORE_CHOICE:
            return self._with_codes().answer(name, request)
        rows, filters = self._way_for(query)
        reply: Inner = partial(query.compute, rows, request)
        for step in reversed(filters):
            reply = partial(step, query, request, reply)
        try:
            return reply()
        except Refusal:
            raise
        except MalformedError as fault:
            raise Refusal(wire.BAD_REPLY, f"{name}: {fault}") from fault
        except OSError as error:
            raise Refusal(wire.CANNOT_RECORD, str(error)) from error
        except Exception as error:
            raise Refusal(wire.COMPUTATION_FAILED, f"{name}: {error!r}") from error
