"""The cascade's decisions, on engines that follow a script instead of weights.

A frame has hulls painted on it, each in a colour that says what the stages make of it: red is the
verifier's score and green the judge's, in hundredths, and blue tells the hulls apart.
"""

import csv
import pickle
from dataclasses import replace

import numpy as np
import pytest

from edgeship import Detector, write_report
from edgeship.bundle import Stage
from edgeship.errors import UsageError
from edgeship.geometry import Box, encode
from edgeship.looks import Looks
from edgeship.reports.tables import to_csv
from support import assert_same_ships

SEA = 70
MEASURES = ("score", "geometry")
LOOKS = Looks(sure=0.9, second_look=0.05, gap_px=2, abreast=2)


class Scripted:
    name, precision, detail, batch = "scripted", "fp32", "", 16


class PeaksAt(Scripted):
    """A screener that fires on windows with a hull of the given blues in their middle."""

    def __init__(self, blues=range(100, 256)):
        self.blues = blues

    def run(self, images):
        middles = images[:, 40:-39:8, 40:-39:8, 2]
        return {"score": np.isin(middles, self.blues).astype(np.float32)[..., None]}


class ColourReader(Scripted):
    """Gives the score in one band of the hull nearest the chip's middle, and measures that hull."""

    def __init__(self, band):
        self.band = band
        self.chips = []

    def run(self, images):
        self.chips += list(images.copy())
        scores, boxes = zip(*map(self._read, images), strict=True)
        return {"score": np.float32(scores)[:, None], "geometry": encode(np.array(boxes))}

    def _read(self, chip):
        places = np.argwhere(chip[..., 2] >= 100)
        distances = np.hypot(*(places + 0.5 - 40).T)
        if not len(places) or distances.min() > 4:
            return 0.001, (0, 0, 9, 9, 0)
        colour = chip[*places[distances.argmin()]]
        hull = np.argwhere(chip[..., 2] == colour[2])[:, ::-1] + 0.5 - 40
        across, down = np.ptp(hull, axis=0) + 1
        size = (down, across, 0) if down > across else (across, down, 90)
        return colour[self.band] / 100, (*hull.mean(axis=0), *size)


def paint(*hulls):
    """Returns a frame with those hulls, each an (upright box, verifier's score, judge's score)."""
    frame = np.full((320, 400, 3), SEA, np.uint8)
    for number, (box, verified, judged) in enumerate(hulls):
        top, left = int(box.y_px - box.length_px / 2), int(box.x_px - box.width_px / 2)
        colour = (round(100 * verified), round(100 * judged), 200 + number)
        frame[top : top + int(box.length_px), left : left + int(box.width_px)] = colour
    return frame


def cascade(looks=LOOKS, screener=None, **settings):
    verifier, judge = ColourReader(0), ColourReader(1)
    engines = {
        Stage("screener", 80, ("score",), 0.3, 8): screener or PeaksAt(),
        Stage("verifier", 80, MEASURES, 0.1, looks=looks): verifier,
        Stage("judge", 80, MEASURES, 0.5, looks=Looks(flips=((0,), (7,)))): judge,
    }
    return Detector.from_engines(engines, 3.0, **settings), verifier, judge


HULL = Box(200, 160, 40, 12, 0)


@pytest.mark.parametrize(
    ("verified", "judged", "scores", "is_judged"),
    [
        (0.95, 0.02, [0.95], False),
        (0.07, 0.99, [], False),
        (0.2, 0.8, [0.8], True),
        (0.85, 0.3, [], True),
    ],
)
def test_judge_decides_only_what_the_verifier_leaves_in_doubt(verified, judged, scores, is_judged):
    detector, _, judge = cascade()
    found = detector.detect(paint((HULL, verified, judged))).detections
    assert ([ship.score for ship in found], bool(judge.chips)) == (pytest.approx(scores), is_judged)
    assert_same_ships(found, [HULL] * len(scores), within_px=0.6)


def test_verifiers_score_counts_by_its_weight():
    detector, _, _ = cascade(replace(LOOKS, verifier_weight=0.5))
    (ship,) = detector.detect(paint((HULL, 0.5, 0.9))).detections
    assert ship.score == pytest.approx(0.75, abs=1e-3)  # odds of 1 and of 9 give odds of 3


def test_judge_looks_again_only_while_in_doubt():
    counts = []
    for judged in (0.97, 0.6):
        detector, _, judge = cascade()
        detector.detect(paint((HULL, 0.5, judged)))
        counts.append(len(judge.chips))
    assert counts[1] == 2 * counts[0] > 0


def test_threshold_under_the_verifiers_own_sends_more_to_the_judge():
    frame = paint((HULL, 0.07, 0.99))
    assert [ship.score for ship in cascade(threshold=0.06)[0].detect(frame).detections] == [0.99]


@pytest.mark.parametrize(("judged", "count"), [(0.99, 1), (0.9, 0)])
def test_threshold_over_sure_leaves_the_verdict_to_the_judge(judged, count):
    assert len(cascade(threshold=0.97)[0].detect(paint((HULL, 0.95, judged))).detections) == count


@pytest.mark.parametrize(
    ("length_px", "verified", "threshold", "count"),
    [(10, 0.2, None, 0), (10, 0.4, None, 1), (20, 0.2, None, 1), (10, 0.2, 0.15, 1)],
)
def test_boat_needs_a_higher_score_than_a_ship_to_be_judged(length_px, verified, threshold, count):
    detector, _, _ = cascade(replace(LOOKS, boat=0.2, boat_score=0.3), threshold=threshold)
    frame = paint((Box(200, 160, length_px, 4, 0), verified, 0.9))
    assert len(detector.detect(frame).detections) == count


@pytest.mark.parametrize(("judged", "shrinks"), [(0.95, {2}), (0.05, {2}), (0.6, {1, 2})])
def test_judge_sees_a_long_ship_closely_only_if_the_wide_view_leaves_doubt(judged, shrinks):
    frame = paint((Box(200, 160, 68, 12, 0), 0.5, judged))
    frame[160, 208, 2] = 99  # the screener fires beside its middle
    frame[160, 206:208] = frame[160, 200]
    detector, _, judge = cascade(screener=PeaksAt([99]))
    found = detector.detect(frame).detections
    areas = [np.count_nonzero(chip[..., 2] >= 100) for chip in judge.chips]
    assert {round((68 * 12 / area) ** 0.5) for area in areas} == shrinks
    assert [ship.score for ship in found] == pytest.approx([judged] if judged > 0.5 else [])


def test_hull_longer_than_a_chip_is_measured_at_half_scale():
    long = Box(200, 160, 120, 12, 0)
    frame = paint((long, 0.5, 0.9))
    frame[152, 208, 2] = 99  # the screener fires beside its middle, from where no end is in view
    frame[152, 206:208] = frame[152, 200]
    (ship,) = cascade(screener=PeaksAt([99]))[0].detect(frame).detections
    assert (ship.length_m, ship.y_px) == pytest.approx((360, 160), abs=3)


def test_long_ship_that_was_seen_from_near_one_end_is_measured_again():
    frame = paint((Box(200, 160, 150, 12, 0), 0.95, 0.9))
    frame[128, 208, 2] = 99
    frame[128, 206:208] = frame[128, 200]
    centres_px = []
    for flips in ((), (0, 3)):
        looks = replace(LOOKS, shift=0.5, measuring_flips=flips)
        (ship,) = cascade(looks, PeaksAt([99]))[0].detect(frame).detections
        centres_px.append(ship.y_px)
    assert centres_px == pytest.approx([156, 160], abs=0.5)


@pytest.mark.parametrize("abreast", [0, 1, 2])
def test_hulls_abreast_are_found_from_one_peak_as_far_as_the_looks_say(abreast):
    hulls = [Box(200 + 12 * n, 160, 12 + 28, 10, 0) for n in range(3)]
    detector, _, _ = cascade(replace(LOOKS, abreast=abreast), PeaksAt([200]))
    found = detector.detect(paint(*((hull, 0.6, 0.9) for hull in hulls))).detections
    assert_same_ships(found, hulls[: abreast + 1], within_px=1)


def test_hull_abreast_that_the_verifier_doubts_reaches_the_judge():
    hulls = [Box(200 + 12 * n, 160, 40, 10, 0) for n in range(2)]
    frame = paint((hulls[0], 0.95, 0.9), (hulls[1], 0.15, 0.9))
    found = cascade(screener=PeaksAt([200]))[0].detect(frame).detections
    assert_same_ships(found, hulls, within_px=1)


FORE_AND_AFT = replace(LOOKS, boat=0.2, boat_score=0.3, fore_and_aft=0.25)
FOAM = Box(200, 160, 14, 12, 0)


def beyond_foam(ship, verified=0.6, judged=0.1):
    """Returns a frame in which only a patch of foam makes a peak."""
    return paint((FOAM, verified, judged), (ship, 0.6, 0.9))


@pytest.mark.parametrize("verified", [0.2, 0.6], ids=["too faint to judge", "judged"])
@pytest.mark.parametrize("ship", [Box(200, 132, 40, 12, 0), Box(200, 188, 40, 12, 0)])
def test_ship_whose_only_peak_is_a_rejected_boat_at_its_end_is_found(ship, verified):
    frame = beyond_foam(ship, verified)
    for fore_and_aft, ships in ((0, []), (0.25, [ship])):
        detector, _, _ = cascade(replace(FORE_AND_AFT, fore_and_aft=fore_and_aft), PeaksAt([200]))
        assert_same_ships(detector.detect(frame).detections, ships, within_px=1)


def test_judge_decides_on_what_is_found_fore_and_aft():
    detector, _, _ = cascade(FORE_AND_AFT, PeaksAt([200]))
    frame = paint((FOAM, 0.6, 0.1), (Box(200, 188, 40, 12, 0), 0.6, 0.1))
    assert not detector.detect(frame).detections


@pytest.mark.parametrize("is_turned", [False, True])
def test_each_rejected_boat_is_followed_along_its_own_axis_and_by_its_own_length(is_turned):
    long_foam, speck = Box(80, 160, 14, 10, 0), Box(80, 181, 12, 8, 0)
    short_foam, vessel = Box(280, 160, 8, 6, 0), Box(280, 140, 12, 8, 0)
    frame = paint(
        (long_foam, 0.6, 0.1), (short_foam, 0.6, 0.1), (speck, 0.6, 0.9), (vessel, 0.6, 0.9)
    )
    if is_turned:
        frame, vessel = frame.swapaxes(0, 1), Box(140, 280, 12, 8, 90)
    detector, _, _ = cascade(FORE_AND_AFT, PeaksAt([200, 201]))
    assert_same_ships(detector.detect(frame).detections, [vessel], within_px=1)


def test_ship_found_fore_and_aft_stays_within_reach_of_the_peak():
    detector, _, _ = cascade(FORE_AND_AFT, PeaksAt([200]))
    (ship,) = detector.detect(beyond_foam(Box(200, 200, 60, 12, 0))).detections
    assert ship.y_px == FOAM.y_px + FORE_AND_AFT.shift * 80


@pytest.mark.parametrize(
    "hull",
    [(FOAM, 0.6, 0.9), (FOAM, 0.02, 0.9), (HULL, 0.6, 0.1)],
    ids=["accepted", "hopeless", "longer than a boat"],
)
def test_only_a_doubtful_boat_that_is_rejected_costs_looks_fore_and_aft(hull):
    counts = []
    for fore_and_aft in (0, 0.25):
        detector, verifier, _ = cascade(replace(FORE_AND_AFT, fore_and_aft=fore_and_aft))
        detector.detect(paint(hull))
        counts.append(len(verifier.chips))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("rows", [1, 37])
def test_ship_found_fore_and_aft_does_not_depend_on_how_the_rows_arrive(rows):
    frame = beyond_foam(Box(200, 188, 40, 12, 0))
    detector, _, _ = cascade(FORE_AND_AFT, PeaksAt([200]))
    stream = detector.stream(400)
    found = [ship for top in range(0, 320, rows) for ship in stream.push(frame[top : top + rows])]
    assert found + stream.flush() == list(detector.detect(frame).detections)
    assert stream.found == 1


def test_settings_may_be_numpy_numbers(tmp_path):
    detector, _, _ = cascade(threshold=np.float32(0.5), min_length_m=np.int64(60))
    write_report(tmp_path / "a.geojson", detector.detect(paint((HULL, 0.95, 0.9))))
    assert '"min_length_m": 60' in (tmp_path / "a.geojson").read_text("utf-8")


@pytest.mark.parametrize("stage", ["verifier", Stage("judge", 80, MEASURES, 0.5)])
def test_engines_without_a_verifiers_stage_are_refused(stage):
    with pytest.raises(UsageError, match=r"each `Stage`.*verifier"):
        Detector.from_engines({stage: ColourReader(0)}, 3.0)


def test_min_length_leaves_out_shorter_vessels_in_frames_and_streams():
    boat = Box(80, 64, 10, 4, 0)
    frame = paint((boat, 0.95, 0.9), (HULL, 0.95, 0.9))
    assert [ship.length_m for ship in cascade()[0].detect(frame).detections] == [30, 120]
    assert len(cascade(min_length_m=30)[0].detect(frame).detections) == 2
    detector, _, _ = cascade(min_length_m=31)
    report, stream = detector.detect(frame), detector.stream(400)
    assert [(ship.id, ship.length_m) for ship in report.detections] == [(1, 120)]
    assert stream.push(frame) + stream.flush() == list(report.detections)
    assert "1 ship of 31 m or more" in report.headline()
    assert next(csv.DictReader(to_csv([report]).decode().splitlines()))["min_length_m"] == "31.0"


@pytest.mark.parametrize("length_m", [-1, float("nan"), float("inf")])
def test_min_length_that_is_no_length_is_refused(length_m):
    with pytest.raises(UsageError, match="--min-length"):
        cascade(min_length_m=length_m)


def test_min_length_is_refused_for_a_model_that_measures_nothing():
    with pytest.raises(UsageError, match="planes measures no lengths"):
        Detector("planes", min_length_m=20)


@pytest.mark.parametrize("rows", [1, 37, 320])
def test_verdicts_do_not_depend_on_how_the_rows_arrive(rows):
    hulls = [
        (Box(64 + 48 * n, 48 + 40 * n, 20 + 12 * n, 10, 0), 0.3 + 0.13 * n, 0.9) for n in range(6)
    ]
    frame = paint(*hulls)
    detector, _, _ = cascade()
    stream = detector.stream(400)
    found = [ship for top in range(0, 320, rows) for ship in stream.push(frame[top : top + rows])]
    assert found + stream.flush() == list(detector.detect(frame).detections)
    assert stream.found == 6


def test_judge_that_measures_nothing_is_refused():
    stages = [Stage("verifier", 80, MEASURES, 0.1), Stage("judge", 80, ("score",), 0.5)]
    with pytest.raises(ValueError, match="must measure ships"):
        Detector.from_engines(dict.fromkeys(stages, ColourReader(0)), 3.0)


def test_detector_from_engines_says_that_it_cannot_be_pickled():
    with pytest.raises(TypeError, match="built from engines"):
        pickle.dumps(cascade()[0])
