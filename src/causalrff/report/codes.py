"""The tables of a study's codes, and the few of them that a page has room for."""

from collections.abc import Iterator, Mapping
from typing import Any

from causalrff.common.results import Described
from causalrff.common.results.codes import CodeLine, Codes

_MOST_CHOSEN, _MOST_OTHERS = 30, 10  # together, a printed page


def code_rows(found: Described) -> Iterator[Mapping[str, Any]]:
    """Those of codes.csv, for what was `found`."""
    for line in found.codes.balance if found.codes else []:
        shares = {f"{arm}_share": line.shares.get(arm) for arm in found.study.arms}
        yield {key: value for key, value in vars(line).items() if key != "shares"} | shares


def site_code_rows(found: Described) -> Iterator[Mapping[str, Any]]:
    """Those of codes_by_site.csv, for what was `found`."""
    for site, each in found.codes.sites.items() if found.codes else []:
        yield {"site": site, **vars(each)}


def shown_codes(codes: Codes) -> dict[str, list[CodeLine]]:
    """The first of the chosen `codes`, and the others that are least balanced, under headings."""
    chosen = [line for line in codes.balance if line.chosen]
    others = sorted(
        (line for line in codes.balance if not line.chosen), key=lambda line: -abs(line.after or 0)
    )
    first = f"The first {_MOST_CHOSEN} chosen" if len(chosen) > _MOST_CHOSEN else "Chosen"
    return {first: chosen[:_MOST_CHOSEN], "Not chosen, and least balanced": others[:_MOST_OTHERS]}
