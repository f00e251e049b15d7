"""Signs that a column could identify a patient. They are hints: they miss some, and flag others."""

import re
from collections import Counter

from causalrff.common.names import fold

_WORDS = re.compile(
    "id|pid|mrn|nhs|ssn|uuid|guid|identifier|name|surname|forename|initials|address|street|"
    "postcode|postal|zip|zipcode|phone|telephone|mobile|email|dob|birthday|passport|pesel|"
    "nome|cognome|nom|prénom|nombre|apellido|nachname|vorname"
)
_PHRASES = re.compile(
    r"(patient|pat|subject|record|case|study|nhs|insurance)(id|no|nr|num|number)$|dateofbirth"
    r"|birthdate|(patient|full|first|last)name"
)
DATE_SHAPE = r"(\d{4}-\d\d-\d\d|\d\d?[./-](\d\d?|[A-Za-z]{3})[./-]\d{2,4})([ T].*)?"
_SHAPES = {
    "it holds e-mail addresses": r"\S+@\S+\.\w+",
    "it holds dates": DATE_SHAPE,
    "it holds long codes or telephone numbers": r"\+?\d([ -]?\d){8,}",
}


def identifier_sign(name: str, counts: Counter[str]) -> str | None:
    """Why the column `name` looks like an identifier, given the `counts` of its cells."""
    words = re.findall(r"[^\W_]+", fold(re.sub(r"([a-z])([A-Z])", r"\1 \2", name)))
    if any(map(_WORDS.fullmatch, words)) or _PHRASES.search("".join(words)):
        return "by its name"
    cells = [cell[:200] for cell in list(counts)[:200]]
    for sign, shape in _SHAPES.items():
        if sum(bool(re.fullmatch(shape, cell)) for cell in cells) > len(cells) / 2:
            return sign
    # Measurements with decimals are all different too.
    measured = any(re.fullmatch(r"[+-]?\d*[.,]\d*[1-9]\d*([eE].+)?", cell) for cell in cells)
    text = not any(re.fullmatch(r"[+-]?[\d.,]+", cell) for cell in cells)
    enough = counts.total() >= (5 if text else 30)
    if enough and not measured and len(counts) > (0.8 if text else 0.98) * counts.total():
        return "nearly every row has its own value"
    return None
