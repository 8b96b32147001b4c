"""A cache for code that was built for a GPU.

Each file starts with a checksum, since a damaged one can crash its loader.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from edgeship.console import say
from edgeship.errors import OutputError
from edgeship.storage import cache_folder, write_file

_DIGEST_BYTES = 32


def path(folder: str, name: str, key: str, ending: str) -> Path:
    """Returns where an entry is kept. `key` describes all that its content depends on."""
    return cache_folder(folder) / f"{name}.{hashlib.sha256(key.encode()).hexdigest()[:24]}.{ending}"


def load(file: Path) -> bytes | None:
    """Returns an entry's content, or None if it is missing, truncated or damaged."""
    with suppress(OSError):
        stored = file.read_bytes()
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(content).digest() == digest:
            return content
    return None


def save(file: Path, content: bytes) -> None:
    write_file(file, hashlib.sha256(content).digest() + content)


def try_save(file: Path, content: bytes) -> None:
    """Saves an entry, and only warns if it cannot, for work that can go on without the cache."""
    try:
        save(file, content)
    except OutputError as error:
        say(f"{error} It will be built again next time, unless EDGESHIP_CACHE is set.")
