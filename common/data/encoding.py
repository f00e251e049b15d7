"""Which encoding a text file has."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from causalrff.common.names import fold

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949, 950)] + ["gb18030"]


def choose_encoding(path: Path, words: Collection[str]) -> str:
    """The file's encoding, given the names and labels that are expected in it."""
    with path.open("rb") as file:
        # A table's first accent can come after a million rows, or never.
        blocks = iter(partial(file.read, 2**16), b"")
        sample = next((b for b in blocks if not b.isascii() or b"\0" in b[:4]), None)
    if sample is None:
        return "utf-8"
    import chardet  # slower to load than most tables are to read

    if b"\0" not in sample:
        # Among thousands of plain rows, a header's few accents would count for nothing.
        sample = b"".join(line for line in sample.splitlines(keepends=True) if not line.isascii())
    likely = _spelling_most(words, sample)
    found = chardet.detect(sample, include_encodings=_UNICODE + likely, no_match_encoding=likely[0])
    return (found["encoding"] or likely[0]).lower()


def _spelling_most(words: Collection[str], sample: bytes) -> list[str]:
    """A few accents fit many code pages, but only in some do they spell the study's own words."""
    accented = {fold(word) for word in words if not word.isascii()}
    spelt = {}
    for encoding in ["utf-8", *_CODE_PAGES]:
        text = fold(sample.decode(encoding, "ignore")) if accented else ""
        spelt[encoding] = sum(word in text for word in accented)
    return [encoding for encoding, count in spelt.items() if count == max(spelt.values())]
