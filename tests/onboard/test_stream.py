"""`edgeship stream`, through real pipes."""

import fcntl
import json
import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from subprocess import PIPE
from unittest.mock import Mock

import numpy as np
import pytest

from edgeship.downlink import messages
from edgeship.downlink.packets import CLOCK, SUMMARY, find_packets
from edgeship.geometry import Box
from edgeship.onboard import downlink_file
from edgeship.onboard.feed import Feed
from edgeship.scan.stream import Stream
from support import EDGESHIP, HARBOUR, SHIPS, assert_same_ships, wait_until

PIXELS = HARBOUR.pixels
HARBOURS = 30


def sent(folder):
    (report,), _ = messages.decode((folder / "down").read_bytes())
    return report


@pytest.fixture
def stream(cli, tmp_path):
    def run(data, *options):
        (tmp_path / "lines.raw").write_bytes(bytes(np.ascontiguousarray(data).data))
        ran = cli("stream", "lines.raw", "--width", 520, "--engine", "native", *options)
        if ran.code > 1:
            return ran
        return ran.code, *(
            [json.loads(line) for line in text.splitlines()] for text in (ran.out, ran.err)
        )

    return run


def places(ships):
    return [(ship["x_px"], ship["y_px"], ship["score"]) for ship in ships]


def delayed(lines):
    """Returns the harbour with each band so many lines late, and padded with water."""
    return np.dstack(
        [np.pad(PIXELS[..., n], ((lag, 9 - lag), (0, 0)), "edge") for n, lag in enumerate(lines)]
    )


LAYOUTS = {
    "plain": (PIXELS, ""),
    "by line": (PIXELS.swapaxes(1, 2), "--interleave line"),
    "blue first, with infrared": (PIXELS[..., [2, 1, 0, 0]], "--band-count 4 --bands 3,2,1"),
    "12 bits": (PIXELS * np.uint16(16), "--bits 12 --scale 0,4080"),
    "big-endian": (
        (PIXELS * np.uint16(200)).astype(">u2"),
        "--bits 16 --big-endian --scale 0,51000",
    ),
    "offsets": (delayed([9, 4, 0]), "--band-offsets 9,4,0"),
    "dropping, with no overrun": (PIXELS, "--on-overrun drop"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_gives_the_ships_of_detect(stream, clean, name):
    data, options = LAYOUTS[name]
    code, ships, (summary,) = stream(data, *options.split())
    assert (code, places(ships)) == (0, places(clean.rows()))
    assert (summary["lines_seen"], summary["lines_skipped"], summary["ships"]) == (len(data), 0, 3)
    assert summary["real_time_ratio"] > 0


def test_ship_has_its_line_column_and_time(stream):
    _, (ship, *_), _ = stream(
        PIXELS, "--start-time", "2024-03-01T12:00:00+01:00", "--line-rate", "0.5"
    )
    assert (ship["line"], ship["column"]) == pytest.approx((90, 110), abs=3)
    assert datetime.fromisoformat(ship["time"]) == datetime(2024, 3, 1, 11, tzinfo=UTC) + timedelta(
        seconds=2 * ship["y_px"]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--bits 12", "--scale"),
        ("--band-count 4", "--bands"),
        ("--gsd 30", "too coarse"),
        ("--width 0", "width"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_line(stream, options, cause):
    ran = stream(PIXELS[:0], *options.split())
    assert ran.code == 2
    assert cause in ran.err


def test_last_line_cut_short_is_reported_and_nothing_before_it_is_lost(stream):
    code, ships, (cut, summary) = stream(PIXELS.ravel()[:-100])
    assert (code, len(ships), summary["lines_seen"]) == (1, 3, 399)
    assert (cut["event"], cut["line"], cut["bytes"]) == ("cut_short", 399, 1460)


def test_flipped_bit_is_passed_over_and_the_wrong_byte_order_is_not(stream, cli):
    values = PIXELS * np.uint16(16)
    values[5, 5, 0] |= 1 << 15
    assert len(stream(values, "--bits", 12, "--scale", "0,4080")[1]) == 3
    options = ["--width", 520, "--bits", 12, "--scale", "0,4080"]
    ran = cli("stream", "lines.raw", *options, "--big-endian")
    assert (ran.code, "--big-endian" in ran.err) == (1, True)


def test_restart_keeps_the_downlink_of_the_pass_before(stream, tmp_path):
    for lines in (PIXELS, PIXELS[:0]):
        stream(lines, "--downlink", "down", "--budget-bytes", 200)
    assert len(messages.decode((tmp_path / "down.1").read_bytes())[0][0].detections) == 3


def test_dropped_lines_are_reported_and_later_ships_keep_their_lines(stream, monkeypatch):
    blocks = [PIXELS[:200].tobytes(), 1000, PIXELS[200:].tobytes()]
    monkeypatch.setattr(Feed, "dropping", lambda _: iter(blocks))
    code, ships, (gap, summary) = stream(PIXELS, "--on-overrun", "drop")
    assert (code, gap["first_line"], gap["last_line"]) == (1, 200, 1199)
    assert (summary["lines_seen"], summary["lines_skipped"], summary["status"]) == (
        1400,
        1000,
        "partial",
    )
    assert ships[-1]["line"] == pytest.approx(1300, abs=3)


def cpu_ticks(process):
    return sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]))


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="needs Linux")
@pytest.mark.parametrize("overrun", ["block", "drop"])
def test_fifo_is_awaited_without_spinning_ships_leave_early_and_sigterm_flushes(tmp_path, overrun):
    os.mkfifo(tmp_path / "fifo")
    options = f"fifo --width 520 --downlink down --budget-bytes 300 --on-overrun {overrun}"
    command = [*EDGESHIP, "stream", *options.split()]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        wait_until((tmp_path / "down").exists)
        with (tmp_path / "fifo").open("wb", buffering=0) as fifo:
            fifo.write(PIXELS.tobytes())
            ships = [json.loads(process.stdout.readline()) for _ in range(2)]
            wait_until(lambda: messages.decode((tmp_path / "down").read_bytes())[0][0].detections)
            meanwhile = sent(tmp_path)  # as a power cut would leave it
            assert meanwhile.coverage.scanned_km2 < 520 * SHIPS[2].y_px * 9e-6
            ticks = cpu_ticks(process)
            time.sleep(0.5)
            assert cpu_ticks(process) - ticks < 10
            process.send_signal(signal.SIGTERM)
            ships += map(json.loads, process.stdout)
            assert process.wait(30) == 0
        assert json.loads(process.stderr.read())["lines_seen"] == 400
    assert_same_ships([Box(ship["x_px"], ship["y_px"]) for ship in ships], SHIPS)
    assert_same_ships(sent(tmp_path).detections, SHIPS)
    assert (sent(tmp_path).status, sent(tmp_path).downlink.ended_early) == ("partial", True)


@contextmanager
def long_pass(folder, *options):
    """Starts a pass with more ships than its output pipe holds. Standard error shares the pipe."""
    (folder / "lines.raw").write_bytes(PIXELS.tobytes() * HARBOURS)
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    command = [*EDGESHIP, "stream", "lines.raw", "--width=520", "--model=ships-fast", *options]
    with (
        subprocess.Popen(command, cwd=folder, stdout=writer, stderr=writer) as process,
        os.fdopen(reader, "rb", buffering=0) as output,
    ):
        os.close(writer)
        try:
            yield process, output
        finally:
            process.kill()


@pytest.mark.parametrize("reader", ["stalls", "leaves", "comes late"])
def test_reader_holds_up_neither_the_scan_nor_the_downlink_nor_sigterm(tmp_path, reader):
    with long_pass(tmp_path, "--downlink=down", "--budget-bytes=300") as (process, output):
        if reader == "leaves":
            output.readline()
            output.close()
        wait_until(lambda: (tmp_path / "down").exists() and sent(tmp_path).status == "ships")
        if reader == "comes late":
            assert sum("id" in json.loads(line) for line in output) == 3 * HARBOURS
        elif reader == "stalls":
            process.terminate()
        assert process.wait(30) == (reader != "comes late")
    assert sent(tmp_path).downlink.ships_found == 3 * HARBOURS


def test_without_a_downlink_the_pass_ends_when_its_reader_leaves(tmp_path):
    command = f"{shlex.join(EDGESHIP)} stream --width 520 2>log | head -1"
    with subprocess.Popen(command, shell=True, cwd=tmp_path, stdin=PIPE, stdout=PIPE) as shell:
        with suppress(BrokenPipeError):
            for _ in range(5000):
                os.write(shell.stdin.fileno(), PIXELS.tobytes())
        shell.stdin.close()
        assert json.loads(shell.stdout.read())["id"] == 1
    summary, lost = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert (summary["status"], lost["event"]) == ("partial", "output_lost")


def test_disk_that_is_full_at_the_start_costs_neither_the_pass_nor_the_one_before(
    stream, tmp_path, monkeypatch
):
    (tmp_path / "down").write_text("not yet sent")
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(28, "No space left on device")))
    code, ships, (failed, *_) = stream(PIXELS, "--downlink", "down", "--budget-bytes", 200)
    assert (code, len(ships), failed["event"]) == (1, 3, "downlink_failed")
    assert (tmp_path / "down").read_text() == "not yet sent"


def test_pass_is_partial_on_the_downlink_until_it_has_ended(stream, tmp_path, monkeypatch):
    link, saved, write = ("--downlink", "down", "--budget-bytes", 200), [], downlink_file.write_file
    monkeypatch.setattr(
        downlink_file, "write_file", lambda *file: write(*file) or saved.append(file[1])
    )
    stream(PIXELS, *link)
    assert [messages.decode(saved[n])[0][0].status for n in (0, -1)] == ["partial", "ships"]
    # A decoder that knows of no flag takes any unreadable area for a partial pass.
    for data, is_partial in ((saved[0], True), (saved[-1], False)):
        summary = find_packets(data)[0][0].body[CLOCK.size :]
        assert (SUMMARY.unpack_from(summary)[6] > 0) == is_partial
    stream(PIXELS.ravel()[:-100], *link)
    assert sent(tmp_path).status == "partial"
    monkeypatch.setattr(Stream, "flush", Mock(side_effect=KeyError("a bug")))
    assert (stream(PIXELS, *link).code, sent(tmp_path).status) == (70, "partial")
