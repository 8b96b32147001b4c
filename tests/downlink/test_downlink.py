import json
import random
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeship.downlink.messages import SMALLEST_BYTES, ByteBudget, Message, decode, encode
from edgeship.downlink.packets import find_packets
from edgeship.reports.reading import read_report
from edgeship.reports.records import Coverage, Detection, Provenance
from support import HARBOUR, metres_apart, write_raster

TIME = datetime(2024, 3, 1, 12, tzinfo=UTC)


def message(count, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.uniform(
        (0, 0, 0.5, -180, -90, 50, 8, 0), (2e5, 2e8, 1, 180, 90, 400, 70, 179), (count, 8)
    )
    ships = [Detection(n, *row, time=TIME) for n, row in enumerate(values.tolist())]
    provenance = Provenance("0", "ships", "ab12cd34" * 8, "ship", "native", "int8", 0.65, "")
    return Message(ships, count, Coverage(120.5, 3, 0), provenance, TIME)


def test_eleven_ships_fit_in_256_bytes_and_come_back():
    sent = message(11)
    data = encode([sent], ByteBudget(256))
    (report,), losses = decode(data)
    assert (len(data) <= 256, losses, report.status, report.coverage.scanned_km2) == (
        True,
        [],
        "ships",
        120.5,
    )
    for got, ship in zip(
        report.detections, sorted(sent.ships, key=lambda s: -s.score), strict=True
    ):
        assert metres_apart((got.lon, got.lat), (ship.lon, ship.lat)) < 1
        for name in ("x_px", "y_px", "length_m", "width_m", "axis_deg"):
            assert getattr(got, name) == pytest.approx(getattr(ship, name), abs=1)
        assert (got.score, got.time) == (pytest.approx(ship.score, abs=0.002), TIME)


def test_format_1_stays_readable():
    stored = (
        "e54110004a444eb8c8000000010000018df9e2b2000000000000010001000100000002000142f1"
        "00004040000000000000ab12cd3482012c0000352057f78861772c70bc264784d51fef"
    )
    (report,), losses = decode(bytes.fromhex(stored))
    assert (losses, report.downlink.ships_left_out) == ([], 1)
    assert report.detections == (Detection(1, 1200, 3400, 0.9, -122.35, 37.75, 240, 38, 71, TIME),)


@given(st.integers(0, 60), st.integers(SMALLEST_BYTES, 1500), st.integers(SMALLEST_BYTES, 400))
def test_budget_is_kept_and_spent_on_the_most_confident(count, total, largest):
    sent = message(count)
    data = encode([sent], ByteBudget(total, largest))
    (report,), _ = decode(data)
    assert len(data) <= total
    assert all(len(packet.to_bytes()) <= largest for packet in find_packets(data)[0])
    assert report.downlink.ships_left_out == count - len(report.detections)
    assert len(report.detections) == count or total - len(data) < 16 + 31
    best = sorted(sent.ships, key=lambda ship: -ship.score)[: len(report.detections)]
    assert [ship.y_px for ship in report.detections] == [round(ship.y_px) for ship in best]


def test_summary_goes_down_even_with_no_ships():
    (report,), _ = decode(encode([message(0)], ByteBudget(SMALLEST_BYTES)))
    assert (report.status, report.provenance.model_sha256) == ("no_ships", "ab12cd34")


def test_each_packet_decodes_alone_and_the_lost_ones_are_named():
    data = encode([message(20)], ByteBudget(1000, 100))
    packets, everything = find_packets(data)[0], decode(data)[0][0].detections
    alone = [decode(packet.to_bytes()) for packet in packets]
    assert sum((reports[0].detections for reports, _ in alone), ()) == everything
    assert {reports[0].status for reports, _ in alone} == {"partial"}
    assert alone[2][1][0].endswith("lost or damaged: 0, 1, 3, 4, 5.")


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_truncated_reordered_and_corrupt_packets_never_give_a_wrong_ship(seed):
    rng, data = (
        random.Random(seed),
        encode([message(15), message(9, seed=1)], ByteBudget(2000, 120)),
    )
    truth = {(report.frame, ship) for report in decode(data)[0] for ship in report.detections}
    packets = [packet.to_bytes() for packet in find_packets(data)[0]]
    chosen = rng.choices(packets, k=rng.randrange(15))
    pieces = [
        bytearray(p[: rng.choice([len(p), len(p), rng.randrange(1, len(p))])]) for p in chosen
    ]
    for piece in rng.sample(pieces, len(pieces) // 3):
        piece[rng.randrange(len(piece))] ^= rng.randrange(1, 256)
    reports, losses = decode(b"".join(pieces))
    received = {(report.frame, ship) for report in reports for ship in report.detections}
    whole = b"".join(piece for piece in pieces if piece in packets)
    assert (
        {(report.frame, ship) for report in decode(whole)[0] for ship in report.detections}
        <= received
        <= truth
    )
    assert losses or all(report.status == "ships" for report in reports)


def test_frame_whose_only_packet_is_lost_is_named():
    data = encode([replace(message(1), part=(n, 3)) for n in (1, 2, 3)], ByteBudget(500))
    first, _, third = (packet.to_bytes() for packet in find_packets(data)[0])
    assert decode(first + third)[1] == ["Of 3 frames, these failed or their summary is lost: 2."]


def test_chips_take_only_what_the_ships_leave(detector):
    sent = Message.of(detector.detect(HARBOUR.pixels, pictures=True))
    tight, roomy = (
        decode(encode([sent], ByteBudget(total)))[0][0].detections for total in (115, 900)
    )
    assert (len(tight), tight) == (3, roomy)
    assert [ship.chip is None for ship in tight + roomy] == [True] * 3 + [False] * 3
    for ship in roomy:
        middle = len(ship.chip) // 2
        assert abs(ship.chip[middle, middle].astype(int) - ship.chip[0, 0]).sum() > 25


def test_detect_writes_packets_that_decode_to_any_format(cli, tmp_path):
    frame = write_raster(tmp_path / "20170719_180901_101d.tif")
    sent = json.loads(cli("detect", frame, "--downlink", "down", "--budget-bytes", 900).out)[
        "features"
    ]
    got = json.loads(cli("decode", "down").out)["features"]
    for a, b in zip(sent, sorted(got, key=lambda f: f["properties"]["y_px"]), strict=True):
        assert metres_apart(a["geometry"]["coordinates"], b["geometry"]["coordinates"]) < 1
        assert a["properties"]["time"] == b["properties"]["time"]
    assert [
        cli("decode", "down", "-o", f"r.{end}").code for end in ("csv", "kml", "html", "txt")
    ] == [0] * 4
    (tmp_path / "down").write_bytes((tmp_path / "down").read_bytes()[:-5])
    ran = cli("decode", "down")
    assert (ran.code, json.loads(ran.out)["features"]) == (1, got)
    assert "lost or damaged: 3." in ran.err


def test_detect_keeps_the_downlink_that_was_there(cli, tmp_path):
    (tmp_path / "down").write_text("not yet sent")
    cli("detect", write_raster(tmp_path / "a.tif"), "--downlink", "down", "--budget-bytes", 100)
    assert (tmp_path / "down.1").read_text() == "not yet sent"


def test_ships_that_did_not_fit_are_not_read_back_as_empty_sea(cli, tmp_path):
    (tmp_path / "down").write_bytes(encode([message(5)], ByteBudget(SMALLEST_BYTES)))
    cli("decode", "down", "-o", "r.geojson")
    assert read_report("r.geojson")[0].status == "ships"
