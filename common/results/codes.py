"""What a study with [codes] found of them."""

from causalrff.common.results.estimates import Count, Entry


class SiteCodes(Entry):
    common: int  # the codes that at least min_cell of its patients have
    patients_without: Count  # those in the study who have no code, down to a multiple of min_cell
    unmatched_ids: Count  # in its table of codes, but not in its table of patients


class CodeLine(Entry):
    """A code that is common enough. Each figure is None if too few have it in an arm."""

    code: str
    chosen: bool
    # Its links as z statistics, when it was chosen or else given all that were. Of several arms,
    # the strongest. A blinded study has none with the outcome.
    treatment_z: float | None
    outcome_z: float | None
    shares: dict[str, float]  # of each arm's patients, by the arm's name
    before: float | None  # the standardised difference from the first arm; of several, the largest
    after: float | None
    flagged: bool


class Codes(Entry):
    common: int  # at some site
    screened: int  # those of them whose links could be measured
    chosen: list[str]  # in the order of their choice
    sites: dict[str, SiteCodes]
    # What the codes that were not chosen may add, in standard errors; 0 if chance explains it.
    # There is none in a blinded study, or with `all_at_home`.
    bias_left: float | None
    # Whether they confound beyond chance, so that each site's own outcome model had every code.
    all_at_home: bool
    balance: list[CodeLine]  # the chosen first, and then the commonest
