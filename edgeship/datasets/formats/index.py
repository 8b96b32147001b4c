"""A reader of edgeship's own `labels.json`."""

import json
import math
from pathlib import Path
from typing import Any

from edgeship.datasets.formats.annotations import reading
from edgeship.datasets.labels import Scene, Ship


def read_index(path: Path) -> list[Scene]:
    with reading(path, 'for each file {"ships": [{"box": [x0, y0, x1, y1]}], "ignore": []}'):
        return [
            Scene(
                path.parent / name,
                tuple(map(_ship, entry["ships"])),
                tuple((float(x), float(y), float(r)) for x, y, r in entry.get("ignore", ())),
            )
            for name, entry in sorted(json.loads(path.read_bytes()).items())
        ]


def _ship(entry: dict[str, Any]) -> Ship:
    left, top, right, bottom = map(float, entry["box"])
    if not (left < right and top < bottom):
        raise ValueError(f"the box {entry['box']} has no area")
    known = {key: value for key, value in entry.items() if value is not None}
    measures = (float(known.get(key, math.nan)) for key in ("length_px", "axis_deg"))
    return Ship((left, top, right, bottom), str(entry.get("kind", "ship")), *measures)
