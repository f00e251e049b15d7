"""Each code's links with the treatment and the outcome, beyond the codes that are chosen so far."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.codes.cells import CodeClearance
from causalrff.common.queries.codes.residuals import HomeResiduals
from causalrff.common.queries.codes.sums import CodeSums
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole, zeros
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class LinkRequest(Checked):
    clearance: CodeClearance
    chosen: Array  # places in the vocabulary, in the order of their choice

    def check(self, site: Witness) -> None:
        settings = site.rows.study.codes
        assert settings
        codes = len(self.clearance.vocabulary.names)
        expect_whole("chosen", self.chosen, 0, codes - 1, range(settings.most + 1))
        expect(len(np.unique(self.chosen)) == len(self.chosen), "a code is chosen twice")


@dataclass(frozen=True, eq=False)
class LinkSums(Record):
    """Each is (arms, codes): for the residuals of each other arm, and then of the outcome."""

    sums: Array
    squares: Array  # their variance, from the code's own patients
    expected: Array  # their variance, were those patients like the rest

    @property
    def z(self) -> Array:
        """Either variance alone would make much of a rare code with few events, or with none."""
        variance = np.maximum(self.squares, self.expected)
        # Below this, a variance is the rounding of a code to which no site added anything.
        return np.asarray(self.sums * (variance > 1e-6) / np.sqrt(np.maximum(variance, 1e-6)))


class CodeLinkQuery(SummedQuery[LinkRequest, LinkSums]):
    name = "code_links"
    sends = (
        "For each code that is not rare: sums and summed squares, with secret weights, of what "
        "this site's own regressions leave of the treatment and the outcome. There are at least "
        "three rows for each code."
    )
    max_rounds = 6
    request = LinkRequest
    reply = LinkSums

    def reply_shapes(self, study: Study, request: LinkRequest) -> Shapes:
        shape = len(study.arms), len(request.clearance.vocabulary.names)
        return dict.fromkeys(("sums", "squares", "expected"), shape)

    def compute(self, rows: Rows, request: LinkRequest) -> LinkSums:
        clearance, vocabulary = request.clearance, request.clearance.vocabulary
        lent, min_cell = clearance.lent_by(rows), vocabulary.roster.min_cell
        lent[request.chosen] = False
        if not lent.any() or np.isnan(rows.cohort.outcome).all():
            return zeros(LinkSums, self.reply_shapes(rows.study, request))
        sums = CodeSums.of(rows, vocabulary.names)
        home = rows.latest(
            HomeResiduals,
            clearance.digest,
            lambda: HomeResiduals(rows, sums, min_cell, bool(clearance.flags[-1])),
        )
        left, used = home.given(request.chosen), home.used
        both = sums.blurred(np.hstack([left, left**2]), used, min_cell)
        pulls, squares = np.split(both.T, 2)
        counts = sums.counts(used)
        # A count that may be this site's alone is rounded, as it was in the vocabulary.
        counts = np.where(clearance.pooled, counts, -(-counts // min_cell) * min_cell)
        share = np.maximum(1 - counts / used.sum(), 0) + min_cell / np.maximum(counts, min_cell)
        expected = np.outer(np.mean(left[used] ** 2, axis=0), counts)
        sent = np.tile(lent, (len(pulls), 1))
        sent[-1] &= clearance.pooled | (not home.has_few_events)
        return LinkSums(pulls * sent, squares * share * sent, expected * share * sent)


CODE_LINKS = CodeLinkQuery()
