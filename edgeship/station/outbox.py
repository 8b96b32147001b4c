"""A watcher's output folder, in which no file is ever written over."""

import fcntl
import filecmp
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edgeship.bundle import file_sha256
from edgeship.console import say
from edgeship.errors import InputError, OutputError, UsageError
from edgeship.storage import remove_drafts, sync_folder, write_file, writing

LOCK, EARLIER = ".lock", ".earlier"
PICTURES_MARK = ".edgeship-pictures"  # tells other watchers that the folder holds no frames

_STAGED = ".edgeship-{}.staged"
_DIGEST_CHARACTERS, _LONGEST_NAME_BYTES = 12, 255


@dataclass(frozen=True)
class Outbox:
    """A folder whose files are staged under hidden names, and published after the ledger has them.

    So whenever the watcher is killed, a report is either made again unseen, or is there to be
    published as it is. Files are named by their paths from the `folder`.
    """

    folder: Path

    def stage(self, name: Path, content: bytes) -> None:
        """Writes a file under its hidden name."""
        if (self.folder / name).is_dir():
            raise OutputError(f"{self.folder / name} cannot be written: it is a folder.")
        if len(os.fsencode(name.name)) + 1 + _DIGEST_CHARACTERS > _LONGEST_NAME_BYTES:
            raise InputError(
                f"{name} is too long a name for a report. Give the frame a shorter one."
            )
        write_file(self._staged_path(name), content)

    def publish(self, name: Path) -> None:
        """Puts what is staged for the name in its place, if anything is."""
        staged, file = self._staged_path(name), self.folder / name
        with writing(file):
            if not staged.exists():
                return
            if file.exists() and filecmp.cmp(staged, file, shallow=False):
                staged.unlink()
                return
            self.retire(name)
            staged.rename(file)
            sync_folder(file.parent)

    def retire(self, name: Path) -> None:
        """Moves a file into the folder of earlier ones, if the file exists."""
        if not (file := self.folder / name).is_file():
            return
        with writing(file):
            kept = self.folder / EARLIER / f"{name}.{file_sha256(file)[:_DIGEST_CHARACTERS]}"
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, kept)
            sync_folder(kept.parent)

    def recover(self, finished: Iterable[Path]) -> None:
        """Publishes the staged files among the `finished` names, which a crash has left behind.

        Others stay, as they may be another watcher's. They are replaced when their frame is done.
        """
        remove_drafts(self.folder)
        if left := set(self.folder.rglob(_STAGED.format("*"))):
            for name in (name for name in finished if self._staged_path(name) in left):
                try:
                    self.publish(name)
                except OutputError as error:
                    say(f"{error} It is tried again at the next start.")

    def mark_as_pictures(self) -> None:
        """Leaves a mark that keeps watchers from taking this folder's pictures for frames."""
        if not (mark := self.folder / PICTURES_MARK).exists():
            write_file(mark, b"")

    @contextmanager
    def locked(self) -> Iterator[Callable[[], None]]:
        """Keeps other watchers out during the block.

        Yields a function that raises if the folder has been moved or unmounted since.
        """
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = (self.folder / LOCK).open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError) as error:  # SMB gives the latter
                raise UsageError(
                    f"Another watcher is writing to {self.folder}. Stop it first."
                ) from error
            except OSError as error:
                raise OutputError(
                    f"{self.folder} cannot be locked: {error.strerror}. Mount it with locks."
                ) from error
            yield partial(self._require_lock, os.fstat(lock.fileno()))

    def _require_lock(self, held: os.stat_result) -> None:
        try:
            is_held = os.path.samestat(held, (self.folder / LOCK).stat())
        except OSError as error:
            is_held = not isinstance(error, FileNotFoundError)  # a server may be slow for a while
        if not is_held:
            raise InputError(f"{self.folder} has been moved or unmounted. Start the watcher again.")

    def _staged_path(self, name: Path) -> Path:
        digest = hashlib.sha256(bytes(name)).hexdigest()[:16]
        return (self.folder / name).with_name(_STAGED.format(digest))
