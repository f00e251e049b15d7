"""What a site keeps for an open run, so that a restart loses none of it."""

from causalrff.common.models.fitted import SiteWeights
from causalrff.common.records import Record
from causalrff.common.storage.durable import Database
from causalrff.proto.arrays import from_bytes, to_bytes

SCHEMA = """
CREATE TABLE commitments (run TEXT, name TEXT, value BLOB, PRIMARY KEY (run, name));
CREATE TABLE own_weights (run TEXT PRIMARY KEY, weights BLOB);
"""


class RunState:
    """The commitments and the own weights of open runs, in a site's `database`.

    What holds for every run of a plan is committed under the plan's hash, and is kept for good.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def commit(self, run: str, name: str, value: bytes) -> bytes:
        """The first value that the `run` had under this `name`, which is `value` if none yet."""
        with self._database.transaction():
            if (first := self.committed(run, name)) is not None:
                return first
            self._database.rows("INSERT INTO commitments VALUES (?, ?, ?)", run, name, value)
        return value

    def committed(self, run: str, name: str) -> bytes | None:
        """The value that the `run` has under this `name`, if any."""
        statement = "SELECT value FROM commitments WHERE run = ? AND name = ?"
        return bytes(row[0]) if (row := self._database.row(statement, run, name)) else None

    def keep_weights(self, run: str, weights: Record) -> None:
        """Store the site's own `weights` from this `run`."""
        row = run, to_bytes(weights.arrays())
        self._database.rows("INSERT OR REPLACE INTO own_weights VALUES (?, ?)", *row)

    def weights(self, run: str) -> SiteWeights | None:
        """The site's own weights from this `run`. A private run has none."""
        row = self._database.row("SELECT weights FROM own_weights WHERE run = ?", run)
        return SiteWeights.from_arrays(from_bytes(row[0])) if row else None

    def discard(self, run: str) -> None:
        """Forget all of a `run` that has ended."""
        with self._database.transaction():
            self._database.rows("DELETE FROM commitments WHERE run = ?", run)
            self._database.rows("DELETE FROM own_weights WHERE run = ?", run)
