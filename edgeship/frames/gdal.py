"""Runs calls into GDAL under strict settings, and collects the messages that it logs."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession

from edgeship.forks import no_fork

GDAL_ERRORS = (RasterioError, CPLE_BaseError)

_REQUIRED = {
    # GDAL's own threads can fail without a word (OSGeo/gdal 11552), and print to standard error.
    "GDAL_NUM_THREADS": "1",
    "VRT_NUM_THREADS": "1",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # or a truncated JPEG comes back padded with grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # that path does not notice a truncated file
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # a folder may hold many thousands of files
    "GDAL_CACHEMAX": 32 * 2**20,  # each block is read once
}
# The environment may set these.
_DEFAULTS = {
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_TIME": "30",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "100",
    "GDAL_HTTP_MAX_RETRY": "2",
    "GDAL_HTTP_RETRY_DELAY": "0.5",
}
# Some reads of damaged blocks succeed, and only a message tells.
_DAMAGE = re.compile(
    r"Corrupt JPEG|Premature end|PackBitsDecode|IReadBlock|TIFFRead(Encoded|Scanline|RGBA)"
    r"|TIFFFill|Failed to decode|Stream too short|segment too long|No such file|Range downloading"
)

_this_thread = threading.local()


@contextmanager
def calling(**settings: str) -> Iterator[list[str]]:
    """Wraps any call into GDAL. Yields a list that collects its errors and warnings."""
    messages: list[str] = []
    outer = getattr(_this_thread, "messages", None)
    _this_thread.messages = messages
    try:
        is_ready = not settings and getattr(_this_thread, "is_configured", False)
        with no_fork(), nullcontext() if is_ready else configured(**settings):
            yield messages
    finally:
        _this_thread.messages = outer


@contextmanager
def configured(**settings: str) -> Iterator[None]:
    """Applies our settings on this thread. Around many calls, it saves applying them for each."""
    was_configured = getattr(_this_thread, "is_configured", False)
    defaults = {name: value for name, value in _DEFAULTS.items() if name not in os.environ}
    # With a dummy session, GDAL finds the user's credentials in its own usual ways.
    environment = rasterio.Env(session=DummySession(), **_REQUIRED | defaults | settings)
    with no_fork():
        environment.__enter__()
    _this_thread.is_configured = True
    try:
        yield
    finally:
        _this_thread.is_configured = was_configured
        with no_fork():
            environment.__exit__()


def sign_of_damage(messages: list[str]) -> str | None:
    """Returns the first of GDAL's messages that tells of a damaged block, if there is one."""
    return next(filter(_DAMAGE.search, messages), None)


def _collect(record: logging.LogRecord) -> bool:
    """Filters rasterio's log: collects the messages of our calls, and lets the rest through."""
    messages = getattr(_this_thread, "messages", None)
    if messages is None:
        return record.levelno >= logging.getLogger("rasterio").getEffectiveLevel()
    if record.levelno >= logging.INFO:
        text = record.args[-1] if isinstance(record.args, tuple) and record.args else record.msg
        messages.append(str(text))
    return False


# rasterio logs GDAL's errors at the level INFO.
for _logger in map(logging.getLogger, ("rasterio._err", "rasterio._env")):
    _logger.setLevel(min(logging.INFO, _logger.getEffectiveLevel()))
    _logger.addFilter(_collect)
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=r"edgeship\.")
