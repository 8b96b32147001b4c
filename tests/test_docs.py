import re
import shlex
from pathlib import Path

import pytest

from edgeship.cli import app
from support import HARBOUR, SHIPS, lonlat_of, write_picture, write_raster
from support.surveys import edit

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("edgeship/models/*/*.md")])
# These need a data set, a trained model, a cluster, a GPU or a catalogue, so their flags are only
# parsed.
NOT_HERE = re.compile(
    r"edgeship (train|compare|export|build|search|\w+ - )|bundles/|/models/|--cluster|--jobs"
    r"|native-cuda"
)


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))


def commands():
    for page in PAGES:
        for block in blocks(page, "sh"):
            yield from re.findall(r"(?m)(?:^|&& |\| )(edgeship [^#|\n]*)", block)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """What the examples name."""
    monkeypatch.chdir(tmp_path)
    taken = {"ACQUISITIONDATETIME": "2024-03-21 12:00:00"}
    for name in ("scene.tif", "inbox/a.tif", "INBOX/a.tif"):
        write_raster(tmp_path / name, edit=lambda dataset: dataset.update_tags(**taken))
    write_picture(tmp_path / "airport.png")
    lon, lat = lonlat_of(SHIPS[0].x_px, SHIPS[0].y_px)
    for name in ("ais.csv", "late.csv"):
        Path(name).write_text(
            f"MMSI,BaseDateTime,LAT,LON\n366000001,2024-03-21T12:00:00,{lat},{lon}\n"
        )
    Path("track.csv").write_text(blocks(ROOT / "docs" / "stream.md", "csv")[0])
    Path("lines.raw").write_bytes(HARBOUR.pixels.tobytes()[: 20 * 8000 * 3])


@pytest.mark.parametrize("line", sorted({line.strip() for line in commands()}))
def test_command_line_examples_run(line, files, cli):
    _, name, *arguments = shlex.split(line)
    if NOT_HERE.search(line):
        assert app.get_command(None, name).make_context(name, arguments).params
        return
    if name in ("match", "survey", "evaluate"):
        for report in ("report.geojson", "reviewed.geojson", "outbox/"):
            cli("detect", "scene.tif", "-o", report, "--chips", "chips")
        edit(
            Path("reviewed.geojson"),
            lambda ships, _: ships[0]["properties"].update(review="accepted"),
        )
    if name == "decode":
        cli("stream", "lines.raw", "--width=8000", "--downlink=pass.bin", "--budget-bytes=1024")
    endings = {"watch": ["--once", "--settle=0"], "stream": ["lines.raw"]}
    endings["watch"] += ["--metrics=0"] if "--metrics" in line else []  # any free port
    ran = cli(name, *arguments, *endings.get(name, ()))
    assert ran.code == 0, ran.err


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=str)
def test_python_examples_run(page, files, capsys):
    exec("\n".join(blocks(page, "python")), {})
    assert len(capsys.readouterr().out.splitlines()) >= len(SHIPS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
