"""The shipped model on real imagery. These are floors under the figures in its model card."""

import csv
from dataclasses import replace

import pytest

from edgeship import Detector
from edgeship.datasets.scenes import load_scenes
from edgeship.evaluation.accuracy import evaluate_on, scan_scenes
from edgeship.evaluation.metrics import chip_metrics, chip_scores
from edgeship.evaluation.scoring import score_scenes
from edgeship.frames.opening import open_frame
from edgeship.training.recipe import load_recipe
from edgeship.training.sources import split_chips

pytestmark = pytest.mark.data

# Model-labelled: hulls of about 200 m at a berth, which have neither a box nor a circle.
UNLABELLED = {"lb_3.jpg": ((874, 549, 10), (829, 638, 10), (907, 702, 10))}


def test_chips_of_unseen_scenes(detector, data):
    test = split_chips(data / "shipsnet.zip", load_recipe("ships")).test
    scores = chip_scores(detector.engine, test.images)
    assert len(test) >= 600
    assert chip_metrics(test.labels, scores, detector.provenance.threshold).accuracy >= 0.995


def test_scenes_that_it_was_trained_on(detector, data):
    figures = evaluate_on(detector, data / "scenes")
    scenes = [
        replace(scene, ignore=scene.ignore + UNLABELLED.get(scene.path.name, ()))
        for scene in load_scenes(data / "scenes")
    ]
    wrong = score_scenes(scan_scenes(detector, scenes)).false_alarms
    assert figures["seen_before"] == 4
    assert figures["recall_by_kind"]["open_water"]["found"] == 21
    assert len(wrong) <= 3
    assert figures["mean_length_error_m"] <= 12
    assert figures["mean_axis_error_deg"] <= 3


@pytest.mark.parametrize(("model", "f1"), [("ships", 0.77), ("ships-fast", 0.67)])
def test_foreign_ports(data, model, f1):
    assert evaluate_on(Detector(model, "native"), data / "ports" / "test")["f1"] >= f1


@pytest.mark.parametrize(
    ("place", "kind", "recall"), [("corsica", "moving", 0.6), ("mekong", "boat", 0.45)]
)
def test_boats(detector, data, place, kind, recall):
    assert evaluate_on(detector, data / "boats" / place)["recall_by_kind"][kind]["recall"] >= recall


@pytest.mark.long
def test_comparison_reaches_the_published_accuracy(cli, data, tmp_path):
    assert cli("compare", "--data", data / "shipsnet.zip", "-o", "out").code == 0
    with (tmp_path / "out" / "comparison.csv").open() as table:
        accuracies = [float(row["accuracy"]) for row in csv.DictReader(table)]
    assert len(accuracies) == 6
    assert min(accuracies) >= 0.9675
    assert max(accuracies) >= 0.985


def test_planes_of_unseen_scenes(data):
    test = split_chips(data / "planesnet.zip", load_recipe("planes")).test
    scores = chip_scores(Detector("planes", "native").engine, test.images)
    assert chip_metrics(test.labels, scores, 0.5).accuracy >= 0.99


def test_clear_scenes_have_next_to_no_cloud(detector, data):
    for scene in load_scenes(data / "scenes"):
        coverage = detector.detect(scene.path).coverage
        assert coverage.cloud_km2 < 0.02 * coverage.scanned_km2


@pytest.mark.parametrize(
    ("patch", "least", "most"),
    [("3-11-16_16PDC_5", 1, 1), ("27-1-19_16QED_10", 0.03, 0.3), ("19-9-18_16PDC_7", 0, 0)],
    ids=["overcast", "cumulus", "muddy"],
)
def test_cloud_is_estimated_in_real_sea(data, patch, least, most):
    with open_frame(data / "sentinel2" / "sea" / f"S2_{patch}.tif") as frame:
        frame.whole()
        assert least <= frame.clouds.share <= most


@pytest.mark.parametrize("coast", ["accra", "limassol"])
def test_sentinel_2_coasts_are_read_with_their_offset_and_scanned_at_10_m(detector, data, coast):
    report = detector.detect(data / "sentinel2" / "products" / f"{coast}.tif")
    assert report.provenance.model == "ships-10m"
    assert report.reading.pixel_size_m[0] == pytest.approx(10, rel=0.01)
    assert "1000" in report.reading.offset
    assert "SCL" in report.reading.cloud_from


def test_ships_10m_finds_the_ships_of_the_ports_that_it_learnt_from(detector, data):
    """This claims no accuracy, but it would show a fault in reading, tone or enlarging."""
    score = score_scenes(scan_scenes(detector, load_scenes(data / "sentinel2" / "ports")))
    assert score.f1 >= 0.7
