"""What a serving coordinator leaves in its folder for `coordinator status`."""

from typing import Any, Literal, Self

from google.protobuf import json_format
from pydantic import BaseModel

from causalrff.common.errors import RunError
from causalrff.common.storage.durable import sole_use
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.folder import CoordinatorFolder


class Snapshot(BaseModel):
    """The connected sites and the open runs, as status.json holds them."""

    format: Literal[1] = 1
    address: str
    connected: list[str]
    runs: list[dict[str, Any]]

    @classmethod
    def of(cls, address: str, connected: list[str], statuses: list[wire.RunStatus]) -> Self:
        """For a service at `address`, with these `connected` sites and these `statuses` of runs."""
        runs = [json_format.MessageToDict(status) for status in statuses]
        return cls(address=address, connected=connected, runs=runs)

    @property
    def statuses(self) -> list[wire.RunStatus]:
        """The status of each open run."""
        return [json_format.ParseDict(run, wire.RunStatus()) for run in self.runs]


def read_snapshot(folder: CoordinatorFolder) -> Snapshot | None:
    """The state of the service that runs from `folder`, or None if none does.

    The lock decides that, since a killed service leaves its file behind.
    """
    try:
        with sole_use(folder.lock_file, "serving", patience=0):
            return None
    except RunError:
        try:
            return Snapshot.model_validate_json(folder.status_file.read_bytes())
        except FileNotFoundError:
            return None
