"""The sums behind the balance of every code, whether or not it was chosen."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.scores import ESTIMANDS
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.codes.cells import in_sums
from causalrff.common.queries.codes.choice import CHOICE, CodeChoice
from causalrff.common.queries.codes.sums import CodeSums, is_safe_alone
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.records import Array, Record, Shapes, zeros
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class CodeBalanceRequest(Checked):
    choice: CodeChoice
    scored: ScoreRequest

    def check(self, site: Witness) -> None:
        site.commit(CHOICE, self.choice.commitment)


@dataclass(frozen=True, eq=False)
class CodeBalanceSums(Record):
    """Each is (arms, codes)."""

    plain: Array
    # With the plan's estimand's weights, which add up in each arm to the site's number of patients.
    # Their own sum over some sites, taken from that over all, could be a small arm's.
    weighted: Array
    among: Array  # all the patients of the sites that are in each code's sums


class CodeBalanceQuery(SummedQuery[CodeBalanceRequest, CodeBalanceSums]):
    name = "code_balance"
    sends = (
        "For each arm and each code that is not rare: how many patients have it and among how "
        "many, plain and weighted by the probability of treatment. Secret weights blur all but the "
        "plain counts over several sites."
    )
    max_rounds = 1
    request = CodeBalanceRequest
    reply = CodeBalanceSums

    def label(self, request: CodeBalanceRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit and one choice in a run.
        return self.name.encode() + b"\0" + request.scored.scoring.digest

    def reply_shapes(self, study: Study, request: CodeBalanceRequest) -> Shapes:
        shape = len(study.arms), len(request.choice.flags)
        return dict.fromkeys(("plain", "weighted", "among"), shape)

    def compute(self, rows: Rows, request: CodeBalanceRequest) -> CodeBalanceSums:
        roster, flagged = request.scored.scoring.basis.layout.roster, request.choice.flags > 0
        if not in_sums(roster)[rows.place]:
            return zeros(CodeBalanceSums, self.reply_shapes(rows.study, request))
        site, weights = request.scored.at_home(rows)[0], np.empty(rows.count)
        for chunk in map(site.chunk, range(rows.chunks)):
            patients = chunk.plain
            found, _ = ESTIMANDS[rows.study.estimand].inverse_weights(patients, patients.propensity)
            weights[chunk.at] = found[patients.in_arm]
        arm = rows.cohort.treatment.astype(int)
        weights /= np.bincount(arm[rows.shuffled], weights[rows.shuffled])[arm] / rows.count
        sums = CodeSums(rows, request.choice.vocabulary.names)
        values = np.column_stack([np.ones(rows.count), weights[rows.shuffled]])
        counts = sums.counts(sums.in_arm).T
        by_arm = [sums.blurred(values, each, roster.min_cell) for each in sums.in_arm.T]
        blurred, weighted = np.transpose(by_arm, (2, 0, 1))
        sizes = np.array([counts, rows.arms[:, None] - counts])
        lent = ~flagged | is_safe_alone(sizes, roster.min_cell)
        plain = np.where(flagged, blurred, counts)
        return CodeBalanceSums(plain * lent, weighted * lent, np.outer(rows.arms * 1.0, lent))


CODE_BALANCE = CodeBalanceQuery()
