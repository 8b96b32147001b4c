"""A watcher's metrics, served for Prometheus."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import prometheus_client as prometheus

from edgeship.errors import UsageError
from edgeship.reports.records import Provenance

_LOOPBACK = "127.0.0.1"
_BUCKETS_S = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Address(NamedTuple):
    """The host and port at which metrics are served."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Parses HOST:PORT, or a port alone, which is then on loopback."""
        try:
            parts = urlsplit(f"//{text}" if ":" in text else f"//:{text}")
            if parts.port is None or parts.path:
                raise ValueError("no port")
            return cls(parts.hostname or _LOOPBACK, parts.port)
        except ValueError as error:
            raise UsageError(
                f"--metrics takes a port such as 9464, or an address such as 0.0.0.0:9464, "
                f"not {text!r}."
            ) from error


class Metrics:
    """A watcher's metrics, which count from the start of the process. See docs/watch.md."""

    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.frames = prometheus.Counter(
            "edgeship_frames", "Files that were finished or put off.", ["status"], registry=registry
        )
        self.ships = prometheus.Counter("edgeship_ships", "Ships reported.", registry=registry)
        self.backlog = prometheus.Gauge(
            "edgeship_backlog_frames", "Files that wait for their report.", registry=registry
        )
        self.last_poll = prometheus.Gauge(
            "edgeship_last_look_timestamp_seconds", "When the inbox was listed.", registry=registry
        )
        self.latency = prometheus.Histogram(
            "edgeship_latency_seconds",
            "From a file's last change to its report.",
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self.scan = prometheus.Histogram(
            "edgeship_scan_seconds",
            "From taking a file up to its report.",
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self._engine = prometheus.Info(
            "edgeship_engine", "The model and engine in use.", registry=registry
        )
        for status in ("done", "partial", "failed", "pending"):
            self.frames.labels(status)  # so that a rate can be taken from the first one on

    def set_engine(self, provenance: Provenance) -> None:
        names = ("engine", "precision", "model", "model_sha256")
        self._engine.info({name: getattr(provenance, name) for name in names})

    @contextmanager
    def served(self, address: Address) -> Iterator[Address]:
        """Serves the metrics during the block. Yields the address, with a free port for port 0."""
        try:
            server, _ = prometheus.start_http_server(address.port, address.host, self._registry)
        except OSError as error:
            raise UsageError(
                f"Metrics cannot be served at {address.host}:{address.port}: {error.strerror}. "
                "Give --metrics another address."
            ) from error
        with server:
            try:
                yield address._replace(port=server.server_port)
            finally:
                server.shutdown()
