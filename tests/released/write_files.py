"""Writes the files that a release stores, for the tests of later releases to open.

    python tests/released/write_files.py CHECKOUT FOLDER

Run it with the Python in which that release is installed, with its `dev` extra. CHECKOUT is the
release's source, whose docs give `examples.md`. Every picture is simulated.
"""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import rasterio
from PIL import Image

import edgeship
from edgeship.datasets.simulator import simulate_chips, simulate_sea
from edgeship.geometry import Box

PACKAGE = Path(edgeship.__file__).parent
TAKEN = "2024-03-21T12:00:00Z"
RING = [(-0.001, -0.001), (0.001, -0.001), (0.001, 0.001), (-0.001, 0.001), (-0.001, -0.001)]
SHIPS = [Box(70, 60, 70, 12, 30), Box(200, 130, 100, 17, 100)]


def run(command, folder, code=0):
    ran = subprocess.run([sys.executable, "-m", "edgeship", *command.split()], cwd=folder)
    assert ran.returncode == code, command


def write_inbox(folder):
    """A frame with ships, one with none and no georeference, one that fails, and AIS for a ship."""
    inbox = folder / "inbox"
    inbox.mkdir()
    pixels = simulate_sea(272, 200, SHIPS, seed=1).pixels
    place = {"crs": "EPSG:32610", "transform": rasterio.Affine(3, 0, 550_000, 0, -3, 4_180_000)}
    shape = {"width": 272, "height": 200, "count": 3, "dtype": "uint8", "compress": "deflate"}
    with rasterio.open(inbox / "ships.tif", "w", **shape, **place) as frame:
        frame.write(pixels.transpose(2, 0, 1))
        frame.update_tags(ACQUISITIONDATETIME=TAKEN)
    Image.fromarray(simulate_sea(96, 96, [], seed=2).pixels).save(inbox / "sea.png")
    (inbox / "broken.png").write_text("This is no picture.")
    ship = edgeship.Detector().detect(inbox / "ships.tif").detections[0]
    (folder / "ais.csv").write_text(
        "MMSI,BaseDateTime,LAT,LON,VesselName\n"
        f"366000001,{TAKEN},{ship.lat},{ship.lon},FIRST\n"
        f"366000002,{TAKEN},{ship.lat - 0.05},{ship.lon + 0.05},SECOND\n"
    )
    return pixels


def write_reports(folder):
    run("detect inbox --ais ais.csv -o report.geojson", folder, code=1)
    run("watch inbox -o outbox --once --settle 0", folder, code=1)
    report = edgeship.Detector().detect(folder / "inbox" / "ships.tif")
    outlined = []
    for ship in report.detections:  # as a segmenter gives them
        ring = [(ship.lon + east, ship.lat + north) for east, north in RING]
        ring_px = [(round(x), round(y)) for x, y in ship.box.corners()]
        outlined.append(replace(ship, outline=[[ring]], outline_px=[[ring_px + ring_px[:1]]]))
    report = replace(report, frame="ships.tif", detections=tuple(outlined))
    edgeship.write_report(folder / "outlines.geojson", report)


def write_packets(folder, pixels):
    """Each file of packets, and the report that the release decodes from it."""
    (folder / "lines.raw").write_bytes(pixels.tobytes())
    clock = f"--start-time {TAKEN} --line-rate 2350"
    run(f"stream lines.raw --width 272 {clock} --downlink pass.bin --budget-bytes 900", folder)
    (folder / "lines.raw").unlink()
    run("detect inbox/ships.tif inbox/sea.png --downlink frames.bin --budget-bytes 900", folder)
    for name in ("pass", "frames"):
        run(f"decode {name}.bin -o {name}.geojson", folder)


def write_run(folder):
    """`ships`, fine-tuned for two steps."""
    with TemporaryDirectory() as work:
        for number, (chip, is_ship) in enumerate(zip(*simulate_chips(60), strict=True)):
            name = f"{int(is_ship)}__scene{number // 3:03}__-122.{number:03}1_37.5.png"
            Image.fromarray(chip).save(Path(work, name))
        recipe = (PACKAGE / "training" / "recipes" / "ships.toml").read_text()
        for key, value in {"rounds": 1, "steps_a_round": 2, "learning_rate": 1e-5}.items():
            recipe = re.sub(rf"(?m)^{key} = .*", f"{key} = {value}", recipe)
        Path(work, "ships.toml").write_text(recipe)
        run("train ships.toml --data . --init ships -o run", work)
        shutil.rmtree(Path(work, "run", "logs"))  # their names hold the machine's
        shutil.make_archive(str(folder / "run"), "xztar", work, "run")


def write_examples(checkout, folder):
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    pages += sorted(checkout.glob("edgeship/models/*/README.md"))
    parts = [f"# The examples in the docs of edgeship {edgeship.__version__}"]
    for page in pages:
        if blocks := re.findall(r"(?s)```(?:sh|python)\n.*?```", page.read_text()):
            parts += [f"## {page.relative_to(checkout)}", *blocks]
    (folder / "examples.md").write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    checkout, folder = map(Path, sys.argv[1:])
    folder.mkdir()
    card = shutil.ignore_patterns("README.md")
    shutil.copytree(PACKAGE / "models" / "ships", folder / "ships", ignore=card)
    pixels = write_inbox(folder)
    write_reports(folder)
    write_packets(folder, pixels)
    write_run(folder)
    write_examples(checkout, folder)
