"""A whole federation on this machine: the real coordinator and daemons, over mutual TLS."""

import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from causalrff.client.analyst.calls import Analyst, StageReporter, raise_unless_finished
from causalrff.client.site.policy import NO_POLICY, Policy
from causalrff.common.activity import activity
from causalrff.common.errors import RunError, SiteError
from causalrff.common.queries.rows import DEFAULT_CACHE_BYTES
from causalrff.common.records import Record
from causalrff.common.results import Results
from causalrff.common.results.model import Model
from causalrff.common.study.plan import Study
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.blinding import Unblind, stay_blinded
from causalrff.server.pipeline.session import Progress
from causalrff.simulation.processes import SiteProcesses, site_processes

if TYPE_CHECKING:
    from causalrff.server.service.run import Wrap
    from causalrff.simulation.sources import Sources

EXIT_PATIENCE_SECONDS = 10.0  # between a dying process's hanging up and its being known dead

Detour = Callable[[int], int]
"""Given the coordinator's port, the port that sites dial instead: a relay that delays, say."""


@dataclass(frozen=True)
class Loopback:
    """A running federation, as its analyst and its sites' processes and folders."""

    analyst: Analyst
    processes: SiteProcesses
    folders: Mapping[str, Path]  # of the sites, by name

    def conduct(
        self, study: Study, progress: Progress, unblind: Unblind = stay_blinded
    ) -> tuple[Results, Model]:
        """Run `study`, telling `progress`. A site that stops or refuses fails it at once.

        A blinded study gives its diagnostics to `unblind`.
        """
        run, stages, blinding = self.analyst.submit(study).id, StageReporter(progress), None
        if (status := self._follow(run, stages)).state == wire.BLINDED:
            blinding = unblind(self.analyst.diagnostics(run))
            self.analyst.unblind(run)
            status = self._follow(run, stages)
        raise_unless_finished(status)
        results, model = self.analyst.results(run)
        results = results.model_copy(update={"blinding": blinding})
        return results, model.with_own_weights(self._own_weights(run))

    def _follow(self, run: str, stages: StageReporter) -> wire.RunStatus:
        with self._cancelling_on_loss(run):
            for status in self.analyst.watch(run, on_outage=_give_up):
                stages.show(status)
                # Before the first stage, an absent site is one that is still starting.
                harmless = (wire.READY,) if status.stages else (wire.READY, wire.ABSENT)
                if held := [each for each in status.awaited if each.code not in harmless]:
                    break
        gone = status.state == wire.CANCELLED or any(each.code == wire.ABSENT for each in held)
        if gone and self.processes.have_ended(EXIT_PATIENCE_SECONDS):
            site, exit_status = self.processes.first_lost()
            raise SiteError(site, f"its process ended, with status {exit_status}")
        if held:
            raise SiteError(held[0].site, held[0].reason)
        return status

    def _own_weights(self, run: str) -> dict[str, Record]:
        """What each site kept at home, which only a simulation's user may see."""
        from causalrff.client.site.folder import SiteFolder

        found: dict[str, Record] = {}
        for name, path in self.folders.items():
            with closing((site := SiteFolder(path)).database):
                if weights := site.run_state.weights(run):
                    found[name] = weights
        return found

    @contextmanager
    def _cancelling_on_loss(self, run: str) -> Iterator[None]:
        over = threading.Event()

        def look() -> None:
            while not over.wait(0.2):
                if self.processes.have_ended():
                    with suppress(RunError):
                        self.analyst.cancel(run)

        watcher = threading.Thread(target=look, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()


def _give_up(cause: str) -> None:
    raise RunError(cause)


@contextmanager
def federation(
    study: Study,
    sources: "Sources",
    policy: Policy | None = None,
    detour: Detour | None = None,
    wrap: "Wrap | None" = None,
) -> Iterator[Loopback]:
    """Start a coordinator, and a daemon for each site in `sources`, ready for `study`.

    Every site applies `policy`, and dials through any `detour`. The estimator sees the sites
    through any `wrap`. All that is started and written is gone when the block ends.
    """
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="causalrff-")))
        processes = stack.enter_context(closing(site_processes()))
        # Only now, so that the sites' libraries and the coordinator's load side by side.
        from causalrff.server.service.folder import CoordinatorFolder
        from causalrff.simulation import cluster

        (root / "data").mkdir()
        files, codes = sources.files(root / "data", study), sources.code_files(root / "data", study)
        coordinator = CoordinatorFolder.create(root / "coordinator", cluster.HOST, 1)
        stack.callback(coordinator.database.close)
        service = stack.enter_context(cluster.coordinator_thread(coordinator))
        service.coordinator.wrap, port = wrap or service.coordinator.wrap, service.port
        authority = coordinator.authority()

        # The port is known only now, and invites must carry it.
        coordinator.settings = coordinator.settings.model_copy(update={"port": port})
        analyst = f"analyst-{secrets.token_hex(4)}"  # a site could well be called "analyst"
        cluster.enrol(coordinator, authority, root / "analyst", analyst, "analyst")
        if detour:
            coordinator.settings = coordinator.settings.model_copy(update={"port": detour(port)})

        # A site's name comes from the user's data, so it is no fit name for a folder.
        folders = {name: root / f"site-{index}" for index, name in enumerate(files)}
        for turn, (name, mib) in enumerate(_cache_shares(files).items(), 1):
            activity.debug("enrolling site %d of %d", turn, len(files))
            cluster.set_up_site(
                folders[name], *files[name], policy or NO_POLICY, mib, codes.get(name)
            )
            cluster.enrol(coordinator, authority, folders[name], name, "site")
        processes.begin(folders)
        stack.callback(processes.close)  # before the coordinator, which would wait for them
        yield Loopback(Analyst(root / "analyst"), processes, folders)


def _cache_shares(files: dict[str, tuple[Path, Path | None]]) -> dict[str, int]:
    """One site's usual budget, in MiB, shared by the size of their files."""
    sizes = {name: 1 + data.stat().st_size for name, (data, _) in files.items()}
    budget, total = DEFAULT_CACHE_BYTES >> 20, sum(sizes.values())
    return {name: 1 + budget * size // total for name, size in sizes.items()}


def run(
    study: Study,
    sources: "Sources",
    policy: Policy | None,
    progress: Progress,
    wrap: "Wrap | None" = None,
    unblind: Unblind = stay_blinded,
    detour: Detour | None = None,
) -> tuple[Results, Model]:
    """The results and model of `study`, from a `federation` of `sources` under `policy`.

    `progress` is told of each round. `wrap` and `detour` are as for `federation`, and `unblind`
    as for `Loopback.conduct`.
    """
    study = study.model_copy(update={"sites": tuple(sorted(sources.names))})
    if study.privacy:
        sources.cohorts(study)  # a private daemon goes on despite faults in its file
    try:
        with federation(study, sources, policy, detour, wrap) as loopback:
            return loopback.conduct(study, progress, unblind)
    except RunError as error:
        failure = error
    from causalrff.simulation.memory import MemoryFederation

    # A daemon gives only a code. This user holds the data, and may be told of a fault in it.
    MemoryFederation(study, sources.cohorts(study), policy)
    raise failure
