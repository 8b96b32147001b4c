"""Measuring drift on whatever data the user has: chips, frames, both, or none."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgeship.bundle import Bundle
from edgeship.console import say
from edgeship.datasets.chips import load_chips
from edgeship.datasets.fading import faded
from edgeship.datasets.simulator import simulate_chips, simulate_frame
from edgeship.datasets.tiles import Square, find_table, load_tiles
from edgeship.evaluation.parity import Drift, chip_drifts, frame_drifts, skipping_drift
from edgeship.frames.deliveries.listing import expand
from edgeship.frames.opening import FrameLike, open_frame
from edgeship.geometry import Pixels

_SIMULATED_CHIPS, _FADED_SHIPS, _FRAME_SHIPS, _SIMULATED_PIXEL_M = 300, 50, 25, 3.0
_HAZES = ((214, 198, 184), (140, 148, 152), (62, 84, 76))  # dust, mist and the sea itself
_MOST_TILES, _MOST_CHIP_PX = 60, 50_000_000  # of more, an even sample is taken


def default_reference(bundle: Bundle) -> str:
    """Returns the engine to compare with: Keras, unless the bundle was made from an ONNX file."""
    return "keras" if bundle.has(bundle.last_stage, "keras") else "onnxruntime"


def verify_on(bundle: Bundle, data: Sequence[Path], reference_engine: str = "keras") -> list[Drift]:
    """Returns every engine's drift on chips and on frames.

    Simulated chips or a simulated frame stand in for whichever is not given.
    """
    size_px = bundle.last_stage.input_px
    chip_sets: list[tuple[Any, Any]] = []
    frames: list[FrameLike] = []
    for path in data:
        if find_table(path) and bundle.task == "segment":
            tiles = load_tiles(path)
            tiles = tiles[:: len(tiles) // _MOST_TILES + 1]
            frames += map(tiles.path, range(len(tiles)))
            quarters = [q for tile in tiles for q in Square.of_tile(tile).quarters(size_px)]
            chip_sets.append(([q.pixels for q in quarters], [q.ships.any() for q in quarters]))
        elif bundle.task == "segment" or (not find_table(path) and _holds_frames(path, size_px)):
            frames += expand(path)
        else:
            chips = load_chips(path, size_px, bundle.label)
            chips = chips[:: len(chips) * size_px**2 // _MOST_CHIP_PX + 1]
            chip_sets.append((chips.images, chips.labels))
    if chip_sets:
        images, labels = map(np.concatenate, zip(*chip_sets, strict=True))
    else:
        count = min(_SIMULATED_CHIPS, max(12, _SIMULATED_CHIPS * 80**2 // size_px**2))
        images, labels = simulate_chips(count, size_px, label=bundle.label)
    of_chips = f"{len(images)} {'chips' if chip_sets else 'simulated chips'}"
    if frames:
        of_frames = f"{len(frames)} frames"
    elif bundle.task == "classify" and labels.any():  # it may know nothing of simulated ships
        of_frames = "a frame made of some of them"
        frames = [_as_frame(images[labels], _FRAME_SHIPS)]
    else:
        of_frames = "a simulated frame"
        frames = [_simulated_frame(bundle)]
    say(f"Comparing with {reference_engine} on {of_chips} and {of_frames}")
    drifts = chip_drifts(bundle, images, labels, reference_engine=reference_engine)
    drifts += frame_drifts(bundle, frames, reference_engine=reference_engine)
    if any(stage.cutoffs for stage in bundle.stages.values()):
        drifts.append(skipping_drift(bundle, "skipping", frames))
        if labels.any():
            drifts.append(skipping_drift(bundle, "skipping in haze", _into_haze(images[labels])))
    return drifts


def _simulated_frame(bundle: Bundle) -> Pixels:
    """Simulates a frame at 3 m, and shrinks it for a model that enlarges coarse frames."""
    frame = Image.fromarray(simulate_frame(bundle.label))
    zoom = _SIMULATED_PIXEL_M / bundle.pixel_size_m if bundle.preprocessing.enlargement > 1 else 1
    size_px = (round(zoom * frame.width), round(zoom * frame.height))
    return np.asarray(frame.resize(size_px, Image.Resampling.BOX))


def _as_frame(ships: Pixels, most: int) -> Pixels:
    """Lays some of the chips side by side, each in a sea of its own colour."""
    ships = ships[:: len(ships) // most + 1]
    margin = ships.shape[1] // 2
    around = ((margin, margin), (margin, margin), (0, 0))
    return np.hstack([np.pad(ship, around, "median") for ship in ships])


def _into_haze(ships: Pixels) -> Iterator[Pixels]:
    """Yields a frame made of some of the chips, faded step by step into each haze."""
    frame = _as_frame(ships, _FADED_SHIPS)
    for haze in _HAZES:
        yield from faded(frame, haze)


def _holds_frames(path: Path, chip_px: int) -> bool:
    """Whether a path holds frames and not chips, by the size of its first picture.

    A picture that is only a little too large is a chip of the wrong size.
    """
    if path.suffix.lower() == ".json":
        return False
    with open_frame(expand(path)[0]) as frame:
        return max(frame.width_px, frame.height_px) > 2 * chip_px
