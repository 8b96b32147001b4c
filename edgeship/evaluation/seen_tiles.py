"""The tiles that a model was trained or tuned on, which say nothing of its accuracy."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeship.datasets.tiles import Tiles
from edgeship.errors import InputError

SEEN_TILES = "seen_tiles"  # the key in the record of a model's training


def fingerprints(files: Iterable[Path]) -> list[str]:
    """Hashes each file's name and size, since other sets use the same names for other pictures."""
    facts = (f"{file.name} {file.stat().st_size}".encode(errors="replace") for file in files)
    return [hashlib.blake2s(fact, digest_size=6).hexdigest() for fact in facts]


def are_unseen(tiles: Tiles, training: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Marks the tiles that the model has not seen. Raises `InputError` if it has seen them all."""
    seen = set(training.get(SEEN_TILES, ()))
    prints = fingerprints(map(tiles.path, range(len(tiles))))
    unseen = np.array([each not in seen for each in prints], bool)
    if len(tiles) and not unseen.any():
        raise InputError(
            f"The model was trained on every tile of {tiles.table}. Give --data other tiles."
        )
    return unseen
