"""The watcher's main loop, which polls the inbox and has each file that is ready processed."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from threading import Event
from typing import Any

from edgeship.console import log_event
from edgeship.errors import AreaError, OutputError
from edgeship.scan.detector import Detector
from edgeship.station.backlog import Backlog, BacklogEntry
from edgeship.station.ledger import LEDGER, Ledger
from edgeship.station.metrics import Metrics
from edgeship.station.outbox import Outbox
from edgeship.station.processor import FileProcessor
from edgeship.station.settings import WatchSettings
from edgeship.station.status import heartbeat

_SLEEP_S = 0.1
_POLL_EVERY_S = 10.0  # while there are files to scan
_ONCE_PATIENCE_S = 600.0  # how long `once` waits for files that do not settle


class _Stopped(BaseException):
    """A request to stop. Like KeyboardInterrupt, it passes whatever catches a frame's faults."""


def watch(settings: WatchSettings, stop: Event, once: bool = False) -> bool:
    """Watches the inbox until `stop` is set or, with `once`, until what is there now is done.

    Returns whether every frame that it took up was read whole and reported.
    """
    if not once and isinstance(settings.job.predictor, Detector):
        settings.job.predictor.use_gpu()
    with ExitStack() as stack:
        require_lock = stack.enter_context(Outbox(settings.outbox).locked())
        ledger = stack.enter_context(closing(Ledger(settings.outbox / LEDGER, settings.inbox)))
        watcher = _Watcher(settings, ledger, require_lock, stop, once)
        settings.refuse_pictures_as_frames()  # another watcher may have started meanwhile
        served = None
        if settings.metrics:
            host, port = stack.enter_context(watcher.metrics.served(settings.metrics))
            served = f"{host}:{port}"
        provenance = settings.job.predictor.provenance.as_json()
        log_event("started", inbox=str(settings.inbox), metrics=served, **provenance)
        stack.enter_context(heartbeat(settings.outbox, watcher.figures))
        return watcher.run()


class _Watcher:
    def __init__(
        self,
        settings: WatchSettings,
        ledger: Ledger,
        require_lock: Callable[[], None],
        stop: Event,
        once: bool,
    ) -> None:
        self._settings = settings
        self._require_lock = require_lock
        self._stop = stop
        self._once = once
        self._area_error: str | None = None
        self._is_ledger_unreadable = False
        self._backlog = Backlog(settings, ledger)
        self.metrics = Metrics()
        self._processor = FileProcessor(
            settings,
            ledger,
            self._backlog,
            self.metrics,
            check_stop=self._check_stop,
            require_lock=require_lock,
            once=once,
        )
        self.metrics.backlog.set_function(lambda: len(self._backlog.waiting))
        self.metrics.set_engine(settings.job.predictor.provenance)

    def figures(self) -> dict[str, Any]:
        """Returns the figures for the status file. Any thread may call it."""
        return {"backlog": len(self._backlog.waiting), "counts": self._processor.counts}

    def run(self) -> bool:
        backlog = self._backlog
        backlog.poll()
        self.metrics.last_poll.set_to_current_time()
        first_paths = set(backlog.waiting)
        deadline = time.monotonic() + _ONCE_PATIENCE_S

        def is_wanted(entry: BacklogEntry) -> bool:
            """With `once`, a file is wanted only if it was there at first and was not put off."""
            return not self._once or (entry.file.path in first_paths and not entry.tries)

        with suppress(_Stopped):
            while True:
                ready = list(filter(is_wanted, backlog.ready()))
                is_busy = bool(ready) and self._refresh_settings_hash(ready)
                if is_busy:
                    self._process(ready)
                    deadline = time.monotonic() + _ONCE_PATIENCE_S
                is_left = any(map(is_wanted, backlog.waiting.values())) and not self._area_error
                if self._once and (not is_left or time.monotonic() > deadline):
                    break
                self._check_stop()
                while not is_busy and time.monotonic() < backlog.next_poll:
                    time.sleep(_SLEEP_S)
                    self._check_stop()
                self._poll()
        self._processor.refresh_counts()
        log_event("stopped", backlog=len(backlog.waiting))
        has_missed_files = backlog.unlisted or first_paths & backlog.waiting.keys()
        return self._processor.all_done and not has_missed_files

    def _poll(self) -> None:
        self._require_lock()
        try:
            self._backlog.poll()
        except OutputError as error:
            if not self._is_ledger_unreadable:
                log_event("ledger_unreadable", reason=str(error))
            self._is_ledger_unreadable = True
        else:
            self._is_ledger_unreadable = False
            self.metrics.last_poll.set_to_current_time()

    def _refresh_settings_hash(self, ready: Sequence[BacklogEntry]) -> bool:
        """Hashes the settings again, and returns whether the files of areas can be read.

        Until they can, every frame waits.
        """
        area_error = None
        try:
            self._backlog.settings_hash = self._settings.compute_hash()
        except AreaError as error:
            area_error = str(error)
        if area_error and area_error != self._area_error:
            self.metrics.frames.labels("pending").inc()
            log_event("pending", frame=str(ready[0].file.path), reason=area_error)
        self._area_error = area_error
        return not area_error

    def _process(self, ready: Sequence[BacklogEntry]) -> None:
        """Processes the files that are ready.

        A file that was under way in a crash goes last, so that it holds up no other. It also goes
        alone, so that the next crash can be blamed on it.
        """
        until = time.monotonic() + max(_POLL_EVERY_S, 10 * self._backlog.poll_s)
        self._processor.process([entry for entry in ready if not entry.was_in_crash], until)
        for entry in ready:
            if entry.was_in_crash:
                self._processor.process([entry], until)
        self._processor.refresh_counts()

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise _Stopped
