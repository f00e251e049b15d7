"""Comparing and showing the names and labels that people type."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable

_INVISIBLE = dict.fromkeys(map(ord, "\0\x1a\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_TYPOGRAPHY = str.maketrans("‘’“”‐–—−", "''\"\"----")


def tidy(text: str) -> str:
    """The text without stray spaces, and with each accent stored in one way."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def fold(text: str) -> str:
    """What two spellings of one name share, whatever their case, spacing and typography."""
    if text.isascii() and text.isprintable():  # the usual case, several times faster
        return " ".join(text.lower().split())
    return tidy(unicodedata.normalize("NFKC", text)).translate(_TYPOGRAPHY).casefold()


def repeated(names: Iterable[str]) -> list[str]:
    """One spelling of each name that occurs more than once."""
    names = list(names)
    counts = Counter(map(fold, names))
    return list({fold(name): name for name in names if counts[fold(name)] > 1}.values())


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The one of the `known` names that is most like `name`, if its likeness passes `cutoff`."""
    spellings = {fold(candidate): candidate for candidate in known}
    found = difflib.get_close_matches(fold(name)[:200], spellings, n=1, cutoff=cutoff)
    return spellings[found[0]] if found else None


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to a message, or nothing if no known name is near."""
    match = nearest(name, known, cutoff)
    return f" Did you mean {quoted(match)}?" if match else ""


def printable(text: str) -> str:
    """The text with anything that a terminal would obey spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """A user's `text` in quotes, made printable and cut short, for a message."""
    return f'"{printable(text[:60])}{"..." if len(text) > 60 else ""}"'


def listed(names: Iterable[str], most: int = 8) -> str:
    """At `most` so many of some `names`, quoted, and how many more there are."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest


def counted(count: int, noun: str) -> str:
    """A `count` with its `noun`, in the plural if need be."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
