"""Learn the sites' common codes, choose among them, and add up their balance at the end."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.models.code_choice import Links, chance_limit
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.census import Roster
from causalrff.common.queries.codes.balance import CODE_BALANCE, CodeBalanceRequest, CodeBalanceSums
from causalrff.common.queries.codes.cells import (
    CODE_CELLS,
    CODE_VOTE,
    CodeClaim,
    CodeClearance,
    in_sums,
)
from causalrff.common.queries.codes.choice import CODE_CHOICE, ChoiceRequest, CodeChoice
from causalrff.common.queries.codes.links import CODE_LINKS, LinkRequest
from causalrff.common.queries.codes.vocabulary import (
    CODE_CENSUS,
    CODE_NAMES,
    CODE_PRESENCE,
    CodeCensus,
    CodeNames,
    NamesRequest,
    PresenceRequest,
    Vocabulary,
)
from causalrff.common.queries.scoring.score import ScoreRequest, Scoring
from causalrff.common.records import Array, Record
from causalrff.common.study import limits
from causalrff.server.pipeline.census import roster_of
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.session import Session

_ROWS_PER_CODE = 20  # ten for each of its weights, in the baseline and in the effect


@dataclass(frozen=True, eq=False)
class ChosenCodes(Record):
    choice: CodeChoice
    sites: tuple[CodeCensus, ...]
    z: Array  # (arms, codes): `LinkSums.z`, when each was chosen or else at the end
    bias_left: Array  # (): `Links.bias` at the end
    crowded_out: Array  # (): how many more were wanted than there was room for


def choose_codes(session: Session) -> ChosenCodes:
    """The codes for the `session`'s study to adjust for. Its sites are told."""
    study = session.study
    assert study.codes
    sites = session.each(CODE_CENSUS, dict.fromkeys(session.everybody, Unasked()))
    roster = roster_of(session, [each.census for each in sites])
    clearance = _vote(session, _vocabulary(session, roster, sites))
    rows = int(roster.recorded[in_sums(roster)].sum())
    most, confounded = (
        min(study.codes.most, rows // _ROWS_PER_CODE),
        not study.treatment.probability,
    )
    chosen, z = np.zeros(0, np.int64), np.zeros((len(study.arms), len(clearance.pooled)))
    finished, crowded_out = False, 0
    for left in reversed(range(CODE_LINKS.max_rounds)):
        found = session.total(CODE_LINKS, LinkRequest(clearance, chosen)).value.z
        z = np.where(np.isin(range(z.shape[1]), chosen), z, found)
        limit = chance_limit(int(z.any(axis=0).sum()))
        links = Links(found[:-1] * confounded, found[-1], limit, max(rows, 1))
        if finished:
            break
        room = most - len(chosen)
        # Half of the room is kept for the codes that these will show to matter.
        new = links.strongest()[: room // 2]
        if finished := left == 1 or not len(new):
            wanted = links.last(one_outcome=not (study.is_blind or study.further))
            new, crowded_out = wanted[:room], len(wanted[room:])
        if not len(new):
            break
        chosen = np.append(chosen, new)
    last = LinkRequest(clearance, chosen)
    session.each(CODE_CHOICE, dict.fromkeys(session.everybody, ChoiceRequest(last)))
    facts = z, np.array(links.bias), np.array(crowded_out)
    return ChosenCodes(CodeChoice.of(last), tuple(sites), *facts)


def _vocabulary(session: Session, roster: Roster, sites: list[CodeCensus]) -> Vocabulary:
    settings = session.study.codes
    assert settings
    names, count = settings.vocabulary, max(int(each.common[0]) for each in sites)
    if not names and count <= limits.MAX_CODES:
        requests = {at: NamesRequest(roster, each.common[1]) for at, each in enumerate(sites)}
        named = session.each(CODE_NAMES, requests)
        names = tuple(sorted({name for each in named for name in each.names}))
    if (count := max(count, len(names))) > limits.MAX_CODES:
        raise InputError(
            f"codes: at least {count:,} are common at some site, and the limit is "
            f"{limits.MAX_CODES:,}. Shorten them, as from E11.65 to E11, or list some as the "
            "vocabulary of [codes]."
        )
    if names:
        request = PresenceRequest(roster, CodeNames.of(names))
        total = session.total(CODE_PRESENCE, request)
        if total.value.cells.any():
            return Vocabulary(request, total.value, total.receipts)
    raise InputError(
        f"codes: no site has {roster.min_cell} patients with the same code"
        f"{' of the vocabulary' * bool(settings.vocabulary)}. See what `causalrff site check` "
        "reads from each table of codes, or remove [codes]."
    )


def _vote(session: Session, vocabulary: Vocabulary) -> CodeClearance:
    total = session.total(CODE_CELLS, vocabulary)
    claim = CodeClaim(vocabulary, total.value, total.receipts)
    against = session.total(CODE_VOTE, claim).value.against
    return CodeClearance(claim, (against != 0).astype(np.int64))


def balance_codes(
    session: Session, codes: ChosenCodes, fitted: Fit, scoring: Scoring
) -> CodeBalanceSums:
    """The `session`'s sums for all the `codes`, under the `fitted` propensity and a `scoring`."""
    requests = fitted.requests(
        lambda final: CodeBalanceRequest(codes.choice, ScoreRequest(scoring, final))
    )
    return session.stage(
        "code balance",
        CodeBalanceSums,
        lambda: session.totals(CODE_BALANCE, requests)[session.everybody].value,
    )
