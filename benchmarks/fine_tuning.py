"""What fine-tuning `ships` on 120 Airbus tiles gains on the 40 others, through the command line.

    python benchmarks/fine_tuning.py DATA/airbus/boxes_only

The bundles are made in a temporary folder, as nothing that was learnt from these tiles is kept.
"""

import json
import random
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeship.evaluation.scoring import LENGTH_CLASSES
from edgeship.text_tables import aligned

TEST_TILES = 40
GSD = ("--gsd", "1.5")


def edgeship(*arguments: str) -> str:
    command = [sys.executable, "-m", "edgeship", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def split(tiles: Path) -> None:
    pictures = sorted(tiles.glob("*.jpg"))
    random.Random(0).shuffle(pictures)
    for name, part in (("test", pictures[:TEST_TILES]), ("train", pictures[TEST_TILES:])):
        Path(name).mkdir()
        for picture in part:
            shutil.copy(picture, name)
            shutil.copy(picture.with_suffix(".txt"), name)


def score(model: str) -> dict[str, object]:
    figures = json.loads(edgeship("evaluate", model, "--data", "test", *GSD, "--json"))
    lengths = figures["recall_by_length"]
    large = [lengths[name] for name in LENGTH_CLASSES[2:] if name in lengths]
    return {
        "model": model,
        **{key: figures[key] for key in ("f1", "found", "ships", "false_alarms")},
        "found_over_200_m": sum(counts["found"] for counts in large),
        "over_200_m": sum(counts["ships"] for counts in large),
    }


def fine_tune(name: str, *recipe_and_flags: str) -> dict[str, object]:
    started = time.perf_counter()
    edgeship("train", *recipe_and_flags, "--data", "train", "--init", "ships", "-o", f"{name}-run")
    edgeship("export", f"{name}-run", "-o", name)
    minutes = (time.perf_counter() - started) / 60
    return score(name) | {"minutes": minutes}


if __name__ == "__main__":
    tiles = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as folder, chdir(folder):
        split(tiles)
        Path("fine.toml").write_text('based_on = "ships"\npixel_size_m = 1.5\n')
        rows = [score("ships"), fine_tune("gsd", "ships", *GSD), fine_tune("fine", "fine.toml")]
    print(aligned(rows))
