"""How many pictures calibrate a stage, and how many of them are run at a time."""

from edgeship.geometry import Pixels

_MOST_CALIBRATION_PX = 800 * 80 * 80
_BATCH_PX = 16 * 80 * 80


def most_calibration_pictures(size_px: int) -> int:
    return max(16, _MOST_CALIBRATION_PX // size_px**2)


def in_batches(pictures: Pixels) -> list[Pixels]:
    """Splits pictures into batches so small that all activations of one fit in memory."""
    step = max(1, _BATCH_PX // pictures[0, ..., 0].size)
    return [pictures[start : start + step] for start in range(0, len(pictures), step)]
