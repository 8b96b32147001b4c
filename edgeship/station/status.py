"""The status file in an outbox, which tells that its watcher is alive."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

from edgeship.console import utc_now
from edgeship.errors import OutputError
from edgeship.storage import write_file

FORMAT_VERSION = 1
STATUS = "status.json"

_HEARTBEAT_S = 2.0


@contextmanager
def heartbeat(outbox: Path, figures: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Keeps the status file fresh during the block, and marks it `stopped` however that ends."""
    ended = Event()

    def write(state: str) -> None:
        status = {"format_version": FORMAT_VERSION, "state": state, "heartbeat": utc_now()}
        status |= {"pid": os.getpid(), **figures()}
        with suppress(OutputError):  # on a full disk, the stale heartbeat is the alarm
            write_file(outbox / STATUS, json.dumps(status, indent=2).encode())

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_S):
            write("running")

    write("running")
    thread = Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        write("stopped")
