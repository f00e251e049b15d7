"""A site's folder: its settings, its policy and mapping, and the state of its data."""

import hashlib
import hmac
import json
import secrets
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from causalrff.client.site import audit, consent, ledger
from causalrff.client.site.policy import POLICY_TEMPLATE
from causalrff.common.errors import InputError
from causalrff.common.storage.durable import Database, write_private
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.common.study.settings_file import Settings, Whole, read_settings

_SETTINGS_TEMPLATE = """\
format = 1

# The export. A change counts at once, and each plan then needs approval on the new file.
data = {data}

# The two numbers below are read when the daemon starts. Neither changes a result.

# Memory, in MiB, that each running study may use to keep features between rounds.
# cache_mib = 1024

# Threads for computing. Unless set, one for each core.
# threads = 4
"""


class SiteSettings(Settings):
    format: Literal[1] = 1
    data: str  # relative to the folder, unless absolute
    cache_mib: Whole = Field(default=1024, ge=0)
    threads: Whole | None = Field(default=None, ge=1, le=1024)


class SiteFolder:
    def __init__(self, path: Path) -> None:
        if not (path / "site.toml").exists():
            raise InputError(f"{path} is not a site's folder. Make one with `causalrff site init`.")
        self.path = path
        self.settings_file = path / "site.toml"
        stamp, self.settings = _stamp(self.settings_file), self._read_settings()
        self._named = stamp, self.settings.data
        self.mapping_file = path / "mapping.toml"
        self.policy_file = path / "policy.toml"
        self.results = path / "results"
        self.database = Database(path / "site.db", audit.SCHEMA + consent.SCHEMA + ledger.SCHEMA)
        self.audit = audit.AuditLog(self.database)
        self.consent = consent.Consent(self.database, self.audit)
        self.ledger = ledger.Ledger(self.database)
        self._hashed: tuple[object, bytes] = (None, b"")

    @classmethod
    def create(cls, path: Path, data: Path, mapping_template: str) -> Self:
        """Files that are there already are kept."""
        if (path / "site.toml").exists():
            raise InputError(
                f"{path} already holds a site. To use another data file, edit {path / 'site.toml'}."
            )
        if not data.is_file():
            raise InputError(f"{data} is not a file. Give the path of this site's export.")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = {
            "policy.toml": POLICY_TEMPLATE,
            "mapping.toml": mapping_template,
            "fingerprint.key": secrets.token_hex(32),
            # A JSON string is also a TOML one.
            "site.toml": _SETTINGS_TEMPLATE.format(
                data=json.dumps(str(data.absolute()), ensure_ascii=False)
            ),
        }
        for name, text in files.items():
            if not (path / name).exists():
                write_private(path / name, text.encode())
        return cls(path)

    @property
    def data_file(self) -> Path:
        """The one that site.toml names now, so that a daemon and its steward mean the same."""
        if (stamp := _stamp(self.settings_file)) != self._named[0]:
            self._named = stamp, self._read_settings().data
        return self.path / self._named[1]

    def stamp(self) -> object:
        """A cheap value that changes whenever the data, the mapping or the policy may have."""
        return [_stamp(file) for file in (self.data_file, self.mapping_file, self.policy_file)]

    def fingerprint(self, study: Study) -> bytes:
        """The state of the data and its mapping. Being keyed, it tells an outsider nothing."""
        stamp, (hashed_at, contents) = self.stamp(), self._hashed
        try:
            if stamp != hashed_at:
                mapping = _sha256(self.mapping_file) if self.mapping_file.exists() else b""
                contents = _sha256(self.data_file) + mapping
                self._hashed = stamp, contents
            key = (self.path / "fingerprint.key").read_bytes()
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
        return hmac.digest(key, contents + study.plan_hash.encode(), "sha256")

    def cohort(
        self, study: Study, fingerprint: bytes, *, forgiving: bool = False, vetted: bool = True
    ) -> Cohort:
        """The rows, provided that the files are still in the given state once they are read.

        A plan is `vetted` if a steward has read it.
        """
        from causalrff.client.site.forgiving import ForgivingReader  # polars is slow to load
        from causalrff.common.data.reader import Reader

        mapping = self.mapping_file if self.mapping_file.exists() else None
        kind = ForgivingReader if forgiving else Reader
        reader = kind.for_cohort(self.data_file, study, mapping)
        # The header is the row that has the plan's names. A plan could name a patient's values
        # instead, and learn at no cost whether the site is then ready.
        if forgiving and not vetted and reader.table.header_in_doubt:
            raise InputError(
                f"{self.data_file} has a full row above the one that names the study's columns, "
                "so that may be a patient's. If it is the header, remove the rows above it, or "
                'set approval = "manual".'
            )
        cohort = reader.cohort()
        if self.fingerprint(study) != fingerprint:
            raise InputError(f"{self.data_file} or its mapping changed while it was being read.")
        return cohort

    def _read_settings(self) -> SiteSettings:
        return read_settings(self.settings_file, SiteSettings)


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sha256(file: Path) -> bytes:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()
