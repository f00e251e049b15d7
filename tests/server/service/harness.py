"""A real coordinator and real daemons in the test's process, so that faults can be injected."""

import asyncio
import json
import queue
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack, contextmanager

import grpc

from causalrff.client.analyst.calls import OPEN, Analyst
from causalrff.client.site import steward
from causalrff.client.site.books import RunBooks
from causalrff.client.site.daemon import Daemon
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.gate import Gate
from causalrff.client.site.policy import Policy
from causalrff.client.site.run_keys import RunKeys
from causalrff.client.transport.dialling import Route
from causalrff.client.transport.identity import Identity
from causalrff.proto.channels import INSTANCE_KEY, SITE_KEY
from causalrff.proto.frames import Joiner, cut
from causalrff.proto.plans import parse_plan
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.proto.v1 import causalrff_pb2_grpc as rpc
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.server.service.serving import serving
from causalrff.simulation.cluster import HOST, enrol
from tests.server.service import tiny


class Network:
    """Sites "a" and "b" and the analyst "ana" are enrolled. No daemon runs until it is started."""

    def __init__(self, root):
        self.root = root
        self.port = tiny.free_port()
        self.folder = CoordinatorFolder.create(root / "coordinator", HOST, self.port)
        self.sites, self.files, self.saved, self.daemons = {}, {}, {}, {}
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self._service = AsyncExitStack()
        self.start_coordinator()
        self.analyst = Analyst(self.enrol("ana", "analyst"))
        self.study = tiny.study(root)
        for name in "ab":
            self.add_site(name)

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(90)

    def start_coordinator(self):
        service = self._service.enter_async_context(serving(self.folder, HOST, self.port))
        self.coordinator = self.call(service).coordinator

    def stop_coordinator(self):
        self.call(self._service.aclose())

    def enrol(self, name, role):
        enrol(self.folder, self.folder.authority(), self.root / name, name, role)
        return self.root / name

    def add_site(self, name):
        self.files[name] = tiny.write_table(self.root / f"{name}.csv", tiny.patients(ord(name)))
        self.sites[name] = SiteFolder.create(self.root / name, self.files[name], "")
        self.enrol(name, "site")

    def redirect(self, member, **changes):
        """Change what a member believes of itself and its coordinator."""
        path = self.root / member / "identity.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def start(self, *names, proxy=None):
        """Gives a future for the last daemon's end."""
        for name in names:
            ended = Future()

            def save(results, model, folder, name=name):
                self.saved[name] = results, model
                (folder / "saved").touch()

            daemon = Daemon(SiteFolder(self.root / name), save, proxy)
            self.daemons[name] = self.call(_spawn(daemon.run(), ended))
        return ended

    def stop(self, *names):
        for name in names:
            self.call(_cancel(self.daemons.pop(name)))

    def approve(self, *names, study=None):
        for name in names:
            steward.approve(self.sites[name], study or self.study)

    def submit(self, study=None):
        return self.analyst.submit(study or self.study).id

    def begin(self):
        """Both sites approve and connect, and the study is submitted."""
        self.approve("a", "b")
        self.start("a", "b")
        return self.submit()

    def outcome(self, run):
        return tiny.until(lambda: (s := self.analyst.status(run)).state not in OPEN and s)

    def awaiting(self, run, site, code):
        def found():
            status = self.analyst.status(run)
            return any((a.site, a.code) == (site, code) for a in status.awaited) and status

        return tiny.until(found)

    def assert_finishes(self, run, study=None):
        """With the very result of the same study in memory. Gives the model of that one."""
        status, study = self.outcome(run), study or self.study
        assert status.state == wire.FINISHED, status.problem
        files = {name: self.files[name] for name in study.sites}
        expected, model = tiny.in_memory(study, files, Policy())
        assert self.analyst.results(run)[0] == expected
        return model

    def entries(self, name, *events):
        return [entry for entry in self.sites[name].audit.verified() if entry.event in events]

    def close(self):
        self.stop(*self.daemons)
        self.stop_coordinator()
        self.call(self.loop.shutdown_default_executor())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


async def _spawn(coroutine, ended):
    task = asyncio.create_task(coroutine)
    task.add_done_callback(lambda _: ended.set_result(task.cancelled() or task.exception()))
    return task


async def _cancel(task):
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


class Hold:
    """Stops a site when it is first asked the query `tiny.MIDWAY`, until released."""

    def __init__(self, monkeypatch):
        self.reached, self.released = threading.Event(), threading.Event()
        self.site = "a"
        answer = Gate.answer

        def held(gate, name, request):
            mine = isinstance(gate._filters[0].books, RunBooks) and gate._rows.site == self.site
            if mine and name == tiny.MIDWAY and not self.reached.is_set():
                self.reached.set()
                self.released.wait(120)
            return answer(gate, name, request)

        monkeypatch.setattr(Gate, "answer", held)

    def wait(self):
        assert self.reached.wait(90)

    def release(self):
        self.released.set()


@contextmanager
def channel(folder, role):
    """A member's own channel and metadata, for calls that the real clients would not make."""
    route = Route(Identity(folder, role), None)
    with grpc.secure_channel(route.address, route.credentials, route.options) as opened:
        yield opened, route.metadata


class MockSite:
    """Speaks for a site by hand."""

    def __init__(self, opened, metadata, name):
        self._name = name
        self._outgoing = queue.SimpleQueue()
        metadata = (*metadata, (SITE_KEY, name.encode()), (INSTANCE_KEY, "mock"))
        frames = iter(self._outgoing.get, None)
        self.call = rpc.SitesStub(opened).Connect(frames, metadata=metadata, timeout=90)
        self.call.add_done_callback(lambda _: self._outgoing.put(None))

    def send_frame(self, frame):
        self._outgoing.put(frame)

    def send(self, **fields):
        for frame in cut(wire.FromSite(**fields).SerializeToString()):
            self.send_frame(frame)

    def receive(self, kind):
        joiner = Joiner()
        for frame in self.call:
            message = joiner.add(frame, wire.ToSite, 2**28)
            if message and message.WhichOneof("kind") == kind:
                return message

    def first_request(self, folder):
        """Say that the site in `folder` is ready, and wait to be asked."""
        offer = self.receive("offer")
        keys = RunKeys(folder, offer.run, parse_plan(offer.offer.plan), self._name, b"same")
        self.send(run=offer.run, standing=wire.Standing(code=wire.READY, key=keys.signed))
        return self.receive("request")

    def verdict(self):
        """The status with which the coordinator ends the stream."""
        try:
            for _ in self.call:
                pass
        except grpc.RpcError as error:
            return error.code(), error.details()
