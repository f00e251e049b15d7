"""From a path or a frame to a table."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path

from causalrff.common.activity import activity
from causalrff.common.data import Source, require_extra
from causalrff.common.data.delimited import open_delimited
from causalrff.common.data.frames import open_frame, open_parquet
from causalrff.common.data.mapping import SiteMapping
from causalrff.common.data.table import Table
from causalrff.common.errors import InputError
from causalrff.common.study import limits

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# By pyreadstat's name for each kind.
_STATISTICAL: dict[str, bytes | tuple[bytes, ...]] = {
    "sas7bdat": bytes(12) + b"\xc2\xea\x81\x60",
    "xport": b"HEADER RECORD*******LIB",
    "sav": (b"$FL2", b"$FL3"),
    "dta": (b"<stata_dta>", *(bytes([v, order, 1]) for v in range(104, 116) for order in (1, 2))),
}


def path_of(source: Source) -> Path | None:
    """The path that `source` is, or None for a data frame."""
    return Path(source) if isinstance(source, str | PathLike) else None


def open_table(
    source: Source,
    columns: Collection[str],
    mapping: SiteMapping | None = None,
    frame_name: str = "the data frame",
) -> Table:
    """Open `source` by its `mapping`, to find `columns`. Messages call a frame `frame_name`."""
    path, mapping = path_of(source), mapping or SiteMapping()
    if path is None:
        return open_frame(source, frame_name)
    activity.debug("opening %s", path)
    # Its first bytes say what a file is more reliably than its name.
    start = _first_bytes(path)
    if start.startswith(b"PAR1\x15"):
        return open_parquet(path)
    if start.startswith(_WORKBOOKS):
        from causalrff.common.data.workbook import open_workbook

        return open_workbook(path, columns, mapping.sheet, zipped=start.startswith(b"PK"))
    for kind, signature in _STATISTICAL.items():
        if start.startswith(signature):
            require_extra("statistics", "pyreadstat", f"{path}, a file of SAS, SPSS or Stata,")
            from causalrff.common.data.statistical import open_statistical

            return open_statistical(path, kind, mapping.encoding)
    return open_delimited(path, columns, mapping.encoding)


def _first_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file. Name the export itself.")
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise InputError(
                f"{path} is past the limit of {limits.MAX_FILE_BYTES // 2**30} GiB. "
                "Export only the study's columns, or save it as Parquet."
            )
        with path.open("rb") as file:
            return file.read(32)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
