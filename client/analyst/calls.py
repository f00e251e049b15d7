"""An analyst's calls to the coordinator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import grpc
from tenacity import Retrying, retry_if_exception_type

from causalrff.client.transport.diagnosis import explain
from causalrff.client.transport.dialling import Route, backoff
from causalrff.client.transport.identity import Identity
from causalrff.common.activity import activity
from causalrff.common.errors import InputError, MalformedError, RunError
from causalrff.common.names import listed, printable
from causalrff.common.results import Results
from causalrff.common.results.blinding import Diagnostics
from causalrff.common.results.estimates import Entry
from causalrff.common.results.feasibility import Feasibility
from causalrff.common.results.model import Model
from causalrff.common.study.plan import Study
from causalrff.proto.frames import Joiner
from causalrff.proto.limits import MAX_FINDINGS_BYTES, MAX_PLAN_BYTES
from causalrff.proto.plans import plan_json
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.proto.v1 import causalrff_pb2_grpc as rpc

OPEN = (wire.WAITING, wire.RUNNING, wire.BLINDED)
_TIMEOUT_SECONDS = 60.0

T = TypeVar("T")
EntryT = TypeVar("EntryT", bound=Entry)


class Unreachable(RunError):
    """The coordinator gave no answer, and may give one later."""


class Analyst:
    """The analyst whose identity is in `folder`, dialling through `proxy` if one is given."""

    def __init__(self, folder: Path, proxy: str | None = None) -> None:
        self.identity = Identity(folder, "analyst")
        self._route = Route(self.identity, proxy)
        self._call = {"metadata": self._route.metadata, "timeout": _TIMEOUT_SECONDS}

    def submit(self, study: Study, order: list[str] | None = None) -> wire.RunStatus:
        """Start a run of `study`, and give its first status.

        With an `order` of its criteria, the run only counts the eligible patients.
        """
        plan = plan_json(study)
        if len(plan.encode()) > MAX_PLAN_BYTES:
            raise InputError(f"the plan is past the limit of {MAX_PLAN_BYTES:,} bytes.")
        counts = None if order is None else wire.Submission.Feasibility(order=order)
        submission = wire.Submission(plan=plan, feasibility=counts)
        with self._service() as service:
            status: wire.RunStatus = service.Submit(submission, **self._call)
        return status

    def runs(self) -> list[wire.RunStatus]:
        """This analyst's runs, oldest first."""
        with self._service() as service:
            return list(service.List(wire.Empty(), **self._call))

    def status(self, run: str) -> wire.RunStatus:
        """The present status of the `run` with this id."""
        with self._service() as service:
            status: wire.RunStatus = service.Status(wire.RunId(id=run), **self._call)
        return status

    def cancel(self, run: str) -> wire.RunStatus:
        """End the `run` with this id, if it is open, and give its last status."""
        with self._service() as service:
            status: wire.RunStatus = service.Cancel(wire.RunId(id=run), **self._call)
        return status

    def unblind(self, run: str) -> wire.RunStatus:
        """Let the `run` with this id go on from its diagnostics, and give its status."""
        with self._service() as service:
            status: wire.RunStatus = service.Unblind(wire.RunId(id=run), **self._call)
        return status

    def watch(self, run: str, on_outage: Callable[[str], None]) -> Iterator[wire.RunStatus]:
        """Each new status of the `run` until it ends or is blinded, through any restarts.

        `on_outage` is told the cause whenever the coordinator cannot be reached.
        """

        def begin() -> Iterator[wire.RunStatus]:
            statuses = self._statuses(run)
            return chain(list(islice(statuses, 1)), statuses)

        patiently = Retrying(
            retry=retry_if_exception_type(Unreachable),
            wait=backoff(),
            before_sleep=lambda tried: on_outage(str(tried.outcome and tried.outcome.exception())),
        )
        while True:
            statuses = patiently(begin)
            try:
                for status in statuses:
                    yield status
                    if status.state not in (wire.WAITING, wire.RUNNING):
                        return
            except Unreachable as outage:
                on_outage(str(outage))

    def _statuses(self, run: str) -> Iterator[wire.RunStatus]:
        with self._service() as service:
            yield from service.Watch(wire.RunId(id=run), metadata=self._route.metadata)

    def results(self, run: str) -> tuple[Results, Model]:
        """The results and the groups' models of a finished `run`."""
        return self._fetch(run, read_findings)

    def feasibility(self, run: str) -> Feasibility:
        """The counts of a finished `run` that only counted."""
        return self._fetch(run, lambda found: _parsed(Feasibility, found.feasibility))

    def diagnostics(self, run: str) -> Diagnostics:
        """Those at which a blinded `run` has stopped."""
        return self._fetch(run, lambda found: _parsed(Diagnostics, found.diagnostics))

    def _fetch(self, run: str, read: Callable[[wire.Findings], T]) -> T:
        joiner = Joiner()
        try:
            with self._service() as service:
                for frame in service.Results(wire.RunId(id=run), metadata=self._route.metadata):
                    if findings := joiner.add(frame, wire.Findings, MAX_FINDINGS_BYTES):
                        return read(findings)
        except MalformedError as fault:
            raise RunError(f"the coordinator's answer is malformed: {fault}.") from None
        raise RunError("the coordinator's answer was cut short. Try again.")

    @contextmanager
    def _service(self) -> Iterator[Any]:
        route = self._route
        try:
            with grpc.secure_channel(route.address, route.credentials, route.options) as channel:
                yield rpc.StudiesStub(channel)  # type: ignore[no-untyped-call]
        except grpc.RpcError as error:
            cause = explain(route, error.code(), error.details())
            match error.code():
                case grpc.StatusCode.INVALID_ARGUMENT:
                    raise InputError(cause) from None
                case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.CANCELLED:
                    raise Unreachable(cause) from None
            raise RunError(cause) from None


def read_findings(findings: wire.Findings) -> tuple[Results, Model]:
    """The results and the model in `findings`. Raises `MalformedError` if they cannot be read."""
    try:
        results = Results.model_validate_json(findings.results)
        return results, Model.from_bytes(findings.model, "the coordinator's model")
    except (ValueError, InputError):
        raise MalformedError("this release cannot read its results") from None


def _parsed(kind: type[EntryT], text: bytes) -> EntryT:
    try:
        return kind.model_validate_json(text)
    except ValueError:
        raise MalformedError("this release cannot read it") from None


def raise_unless_finished(status: wire.RunStatus) -> None:
    """Raise the error that the `status` of a failed, cancelled or open run calls for."""
    if status.state == wire.FAILED:
        raise (InputError if status.input_fault else RunError)(printable(status.problem))
    if status.state == wire.CANCELLED:
        by_whom = " by the coordinator's operator" if status.problem else ""
        raise RunError(f"run {printable(status.id)} was cancelled{by_whom}.")
    if status.state != wire.FINISHED:
        raise RunError(
            f"run {printable(status.id)} has not finished yet. `causalrff study status` says "
            "whom it awaits, and `causalrff study watch` waits for it."
        )


class StageReporter:
    """Turns statuses, which may skip a short stage, into a call of `progress` for every stage."""

    def __init__(self, progress: Callable[[str, int], None]) -> None:
        self._progress = progress
        self._rounds: dict[str, int] = {}

    def show(self, status: wire.RunStatus) -> None:
        """Report whatever is new in `status`, and whom it awaits."""
        so_far = 0
        for stage in status.stages:
            name = printable(stage.name)
            if name not in self._rounds:
                self._rounds[name] = so_far
                self._progress(name, so_far)
            if stage.rounds > self._rounds[name]:
                self._rounds[name] = stage.rounds
                self._progress(name, stage.rounds)
            so_far = stage.rounds
        awaited = listed((each.site for each in status.awaited), most=3)
        activity.debug(f"waiting for {awaited}" if awaited else "")
