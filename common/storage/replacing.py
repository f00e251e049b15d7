"""Replacing several files of a folder together, whatever else the folder holds."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from causalrff.common.errors import writing
from causalrff.common.storage.durable import sync_files, sync_names

_DRAFT = ".causalrff-draft-"
_INCOMING = ".causalrff-incoming"
_OUTGOING = ".outgoing.json"


def replace_files(folder: Path, files: Mapping[str, bytes], old: Iterable[str]) -> None:
    """Put `files` (names and contents) in `folder`, and remove those named in `old`, all or none.

    The folder itself stays, since it may hold other files, or be a mount point or somebody's
    working directory. So the new files are first written to a draft inside it. Renaming the
    draft is the one step that decides: before it the old files are untouched, and after it
    `current_file` finds the new ones, even if the process dies while it moves them into place.
    """
    finish_replacing(folder)
    with writing(folder), tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as scratch:
        # Drafts that a kill left. Moving one first makes its writer, if alive, fail cleanly.
        for stale in set(folder.glob(f"{_DRAFT}*")) - {folder / Path(scratch).name}:
            shutil.rmtree(stale.rename(Path(scratch, "stale")))
        draft = Path(scratch, "files")
        draft.mkdir()
        for name, data in {**files, _OUTGOING: json.dumps(sorted(old)).encode()}.items():
            (draft / name).write_bytes(data)
        sync_files(draft)
        draft.rename(folder / _INCOMING)
        sync_names(folder)
    finish_replacing(folder)


def finish_replacing(folder: Path) -> None:
    """Complete any `replace_files` in `folder` that was decided, but then cut short."""
    incoming = folder / _INCOMING
    if not incoming.is_dir():
        return
    with writing(folder):
        # Every old file goes before any new one comes, so the two are never side by side.
        if (outgoing := incoming / _OUTGOING).exists():
            old = json.loads(outgoing.read_bytes())
            for file in [file for file in folder.iterdir() if file.name in old]:
                file.unlink()
            outgoing.unlink()
            sync_names(incoming)
        for file in list(incoming.iterdir()):
            file.replace(folder / file.name)
        incoming.rmdir()
        sync_names(folder)


def current_file(folder: Path, name: str) -> Path:
    """Where to read the file `name` that `replace_files` last put in `folder`."""
    waiting = folder / _INCOMING / name
    return waiting if waiting.exists() else folder / name
