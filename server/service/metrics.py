"""What the coordinator tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector


class Metrics:
    """The gauges and counters, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.sites_connected = self._gauge("sites_connected", "Sites with a live stream")
        self.runs_open = self._gauge("runs_open", "Runs not yet ended", "state")
        self.expiry = self._gauge(
            "certificate_expiry_timestamp_seconds", "When a certificate expires", "role", "name"
        )
        self.runs_ended = self._counter("runs_ended", "Runs that have ended", "state")
        self.rounds = self._counter("rounds", "Rounds completed, replayed ones included")
        self.refusals = self._counter("calls_refused", "Calls that were turned away", "code")
        self.sent = self._counter("sent_bytes", "Bytes of messages to sites")
        self.received = self._counter("received_bytes", "Bytes of messages from sites")

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"causalrff_{name}", meaning, labels, registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"causalrff_{name}", meaning, labels, registry=self.registry)
