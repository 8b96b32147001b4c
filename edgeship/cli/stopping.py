"""What lets `watch` and `stream` stop cleanly on a signal, whatever their readers do."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edgeship.console import json_log
from edgeship.outlet import Outlet


@contextmanager
def on_stop_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Calls `stop` on SIGTERM, SIGINT or SIGHUP. Under nohup, SIGHUP stays ignored."""
    signals = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    before = {each: signal.signal(each, lambda *_: stop()) for each in signals}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


@contextmanager
def log_in_background(is_stopped: Callable[[], bool]) -> Iterator[None]:
    """Writes the log from a thread, so that a stalled reader holds up neither work nor signal."""
    log = Outlet(sys.stderr.fileno())
    try:
        with json_log(log.write):
            yield
    finally:
        log.close(is_stopped)
