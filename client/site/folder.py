"""A site's folder: its settings, its policy and mapping, and the state of its data."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field, model_validator

from causalrff.client.site import audit, consent, ledger, run_state
from causalrff.client.site.policy import POLICY_TEMPLATE
from causalrff.client.site.snapshots import Snapshots
from causalrff.common.data import Source, read_query, sas_catalog
from causalrff.common.errors import InputError
from causalrff.common.storage import keys
from causalrff.common.storage.durable import Database, write_private
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.common.study.settings_file import Settings, Whole, read_settings

if TYPE_CHECKING:
    from causalrff.common.data.database import DatabaseQuery

_APPROVAL = "approval"  # stands for a run, in the snapshot that a steward decides on

_FILE_TEMPLATE = """\
# The export. A change counts at once, and each plan then needs approval on the new file.
data = {}"""
_DATABASE_TEMPLATE = """\
# The database, and the file that holds your query. Each run takes a snapshot of the query's rows.
database = {}
query = {}"""
_CODES_TEMPLATE = """\
# For plans with [codes]: a table of patient id and code. With a database, codes_query may name the
# file that holds a query for it instead.
{}"""
_SETTINGS_TEMPLATE = """\
format = 1

{source}

{codes}

# The two numbers below are read when the daemon starts. Neither changes a result.

# Memory, in MiB, that each running study may use to keep features between rounds.
# cache_mib = 1024

# Threads for computing. Unless set, one for each core.
# threads = 4
"""


class SiteSettings(Settings):
    format: Literal[1] = 1
    # Paths are relative to the folder, unless absolute.
    data: str | None = None
    database: str | None = Field(default=None, repr=False)
    query: str | None = None
    codes: str | None = None
    codes_query: str | None = None
    cache_mib: Whole = Field(default=1024, ge=0)
    threads: Whole | None = Field(default=None, ge=1, le=1024)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if not bool(self.database) == bool(self.query) != bool(self.data):
            raise ValueError("give either data, or both database and query.")
        if "://" in (self.data or ""):  # as a path, it would be logged with its password
            raise ValueError("data is for a file. Give a URI as database, with a query.")
        if "://" in (self.codes or "") or (self.codes_query and (self.codes or not self.database)):
            raise ValueError("give either a file as codes, or a database and codes_query.")
        return self


class SiteFolder:
    """The site's folder at `path`, with its database open."""

    def __init__(self, path: Path) -> None:
        if not (path / "site.toml").exists():
            raise InputError(f"{path} is not a site's folder. Make one with `causalrff site init`.")
        self.path = path
        self.settings_file = path / "site.toml"
        stamp, self.settings = _stamp(self.settings_file), self._read_settings()
        self._named = stamp, self.settings
        self._snapshots = Snapshots(path / "snapshots")
        self.mapping_file = path / "mapping.toml"
        self.policy_file = path / "policy.toml"
        self.results = path / "results"
        self.database = Database(
            path / "site.db",
            audit.SCHEMA + consent.SCHEMA + ledger.SCHEMA,
            audit.MIGRATION + run_state.SCHEMA,
            consent.MIGRATION,
        )
        self.audit = audit.AuditLog(self.database)
        self.consent = consent.ConsentRecord(self.database, self.audit)
        self.ledger = ledger.Ledger(self.database)
        self.run_state = run_state.RunState(self.database)
        self._hashed: tuple[object, bytes] = (None, b"")

    @classmethod
    def create(
        cls,
        path: Path,
        data: "Path | DatabaseQuery",
        mapping_template: str,
        codes: "Path | DatabaseQuery | None" = None,
    ) -> Self:
        """A site at `path` for `data` and any `codes`, with `mapping_template`.

        Files that are there are kept.
        """
        if (path / "site.toml").exists():
            raise InputError(
                f"{path} already holds a site. To use another data file, edit {path / 'site.toml'}."
            )
        if not isinstance(data, Path):
            uri = data.url.render_as_string(hide_password=False)
            source = _DATABASE_TEMPLATE.format(_toml(uri), _toml(data.file))
        elif data.is_file():
            source = _FILE_TEMPLATE.format(_toml(data.absolute()))
        else:
            raise InputError(f"{data} is not a file. Give the path of this site's export.")
        if codes is None:
            named = '# codes = "codes.csv"'
        elif not isinstance(codes, Path):
            named = f"codes_query = {_toml(codes.file)}"
        elif codes.is_file():
            named = f"codes = {_toml(codes.absolute())}"
        else:
            raise InputError(f"{codes} is not a file. Give the path of this site's table of codes.")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = {
            "policy.toml": POLICY_TEMPLATE,
            "mapping.toml": mapping_template,
            "fingerprint.key": secrets.token_hex(32),
            "site.toml": _SETTINGS_TEMPLATE.format(
                source=source, codes=_CODES_TEMPLATE.format(named)
            ),
        }
        for name, text in files.items():
            if not (path / name).exists():
                write_private(path / name, text.encode())
        return cls(path)

    @property
    def source(self) -> "Path | DatabaseQuery":
        """What site.toml names now, so that a daemon and its steward mean the same."""
        named = self._current_settings()
        if named.database and named.query:
            return read_query(named.database, Path(named.query), self.path)
        return self.path / (named.data or "")

    def code_source(self, study: Study) -> "Path | DatabaseQuery | None":
        """As `source`, for the codes, if the `study` reads any."""
        if not study.codes:
            return None
        named = self._current_settings()
        if named.database and named.codes_query:
            return read_query(named.database, Path(named.codes_query), self.path)
        if not named.codes:
            raise InputError(
                f"the plan has [codes], and {self.settings_file} names none. Add "
                'codes = "FILE" to it, for a table of patient id and code.'
            )
        return self.path / named.codes

    @property
    def source_name(self) -> str:
        """How messages name the data."""
        return str(source) if isinstance(source := self.source, Path) else source.name

    def stamp(self, study: Study, run: str = _APPROVAL) -> object:
        """A cheap value that changes whenever the mapping or the policy may, or a `study`'s data.

        The data are those of this `run`.
        """
        data = (file for source in self._sources(study) for file in self._files(source, run))
        files = *data, self.mapping_file, self.policy_file
        return [(file, _stamp(file)) for file in files]

    @contextmanager
    def approving(self, study: Study) -> Iterator[None]:
        """Within the block, a database has a new snapshot for the steward to decide on.

        If the block succeeds, the runs of `study` that have yet to start take those very rows.
        """
        self.discard_snapshots()
        try:
            yield
            for source in self._sources(study):
                if isinstance(source, Path):
                    continue
                plan = study.plan_hash
                runs = [o.run for o in self.consent.open_offers() if o.study.plan_hash == plan]
                waiting = [run for run in runs if not self.consent.joined_plan(run)]
                self._snapshots.share(_APPROVAL, source, waiting)
        finally:
            self.discard_snapshots()

    def discard_snapshots(self) -> None:
        """Remove those that no open run needs."""
        self._snapshots.keep_only(offer.run for offer in self.consent.open_offers())

    def fingerprint(self, study: Study, run: str = _APPROVAL) -> bytes:
        """The state of the data of `run` and the mapping, for `study`.

        Being keyed, it tells an outsider nothing.
        """
        stamp, (hashed_at, contents) = self.stamp(study, run), self._hashed
        try:
            if stamp != hashed_at:
                contents = b""
                for source in self._sources(study):
                    if isinstance(source, Path):
                        contents += b"".join(map(_sha256, self._files(source, run)))
                    else:
                        # Snapshots remember their own digests, and have no stamp until taken.
                        contents, stamp = contents + self._snapshots.digest(run, source), None
                contents += _sha256(self.mapping_file) if self.mapping_file.exists() else b""
                self._hashed = stamp, contents
            key = (self.path / "fingerprint.key").read_bytes()
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
        return hmac.digest(key, contents + study.plan_hash.encode(), "sha256")

    def secret(self, purpose: bytes) -> bytes:
        """32 bytes for this `purpose` that only this site can derive, and always the same."""
        lasting = keys.read_small(self.path / "fingerprint.key")
        return HKDF(SHA256(), 32, b"causalrff secrets", purpose).derive(lasting)

    def cohort(
        self,
        study: Study,
        fingerprint: bytes,
        run: str = _APPROVAL,
        *,
        site: str | None = None,
        forgiving: bool = False,
        vetted: bool = True,
    ) -> Cohort:
        """The rows of `run` for `study`, provided that they still have `fingerprint` once read.

        A `forgiving` read goes on past faulty cells. A plan is `vetted` if a steward has read it.
        If this `site` is the plan's target, it reads no treatment and no outcome.
        """
        from causalrff.client.site.forgiving import ForgivingReader  # polars is slow to load
        from causalrff.common.data.code_list import CodeList
        from causalrff.common.data.reader import Reader

        mapping = self.mapping_file if self.mapping_file.exists() else None
        kind = ForgivingReader if forgiving else Reader
        rows, name = self._rows(self.source, run)
        reader = kind.for_cohort(rows, study, mapping, name, site)
        # The header is the row that has the plan's names. A plan could name a patient's values
        # instead, and learn at no cost whether the site is then ready.
        if forgiving and not vetted and reader.table.header_in_doubt:
            raise InputError(
                f"{name} has a full row above the one that names the study's columns, "
                "so that may be a patient's. If it is the header, remove the rows above it, or "
                'set approval = "manual".'
            )
        codes = None
        if source := self.code_source(study):
            listed, title = self._rows(source, run)
            codes = CodeList.read(listed, study, mapping, title)
        cohort = reader.cohort(codes)
        if self.fingerprint(study, run) != fingerprint:
            raise InputError(f"{name} or its mapping changed while it was being read.")
        return cohort

    def _sources(self, study: Study) -> "list[Path | DatabaseQuery]":
        return [self.source, *filter(None, [self.code_source(study)])]

    def _rows(self, source: "Path | DatabaseQuery", run: str) -> tuple[Source, str]:
        """What to read of a `source`, and how messages name it."""
        if isinstance(source, Path):
            return source, str(source)
        return self._snapshots.rows(run, source), source.name

    def _current_settings(self) -> SiteSettings:
        if (stamp := _stamp(self.settings_file)) != self._named[0]:
            self._named = stamp, self._read_settings()
        return self._named[1]

    def _files(self, source: "Path | DatabaseQuery", run: str) -> list[Path]:
        if isinstance(source, Path):
            return [source, *filter(None, [sas_catalog(source)])]
        return [self._snapshots.file(run, source)]

    def _read_settings(self) -> SiteSettings:
        return read_settings(self.settings_file, SiteSettings)


def _toml(text: object) -> str:
    """A JSON string is also a TOML one."""
    return json.dumps(str(text), ensure_ascii=False)


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sha256(file: Path) -> bytes:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()
