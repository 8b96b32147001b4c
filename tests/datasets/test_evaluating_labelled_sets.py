"""Scoring a model on labelled frames and chips."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from edgeship.datasets.labels import Scene, Ship
from edgeship.evaluation import metrics
from edgeship.evaluation.scoring import score_scenes
from edgeship.reports.records import Detection
from support import SHIPS, write_chips, write_picture

BOUNDS = [(92, 58, 128, 122), (350, 105, 450, 135), (238, 272, 262, 328)]


@pytest.fixture
def flat(tmp_path):
    return write_chips(tmp_path / "flat", 30)


def scored(clean, ignore, *detections):
    scene = Scene(
        Path("a.png"), (Ship((100, 100, 140, 120), "berthed"), Ship((300, 300, 320, 340))), ignore
    )
    found = tuple(Detection(1, x, y, score, length_m=length) for x, y, score, length in detections)
    score = score_scenes([(scene, replace(clean, detections=found))])
    return len(score.hits), len(score.false_alarms)


def test_scoring_rule(clean):
    assert scored(clean, (), (148, 110, 0.9, 200)) == (1, 0)
    assert scored(clean, (), (149, 110, 0.9, 200)) == (0, 1)
    assert scored(clean, (), (120, 110, 0.9, 200), (125, 110, 0.8, 200)) == (1, 1)
    assert scored(clean, ((400, 50, 40),), (430, 50, 0.9, 200), (10, 200, 0.9, 60)) == (0, 1)
    assert scored(clean, None, (24, 200, 0.9, 200), (25, 200, 0.9, 200)) == (0, 1)
    assert scored(clean, None, *[(200, 200, 0.9, 99)] * 3) == (0, 1)


def test_boats_count_as_false_alarms_only_where_boats_are_labelled(clean):
    assert scored(clean, (), *[(200, 200, 0.9, 59)] * 9) == (0, 0)
    assert scored(clean, None, *[(200, 200, 0.9, 59)] * 9) == (0, 0)
    report = replace(clean, detections=(Detection(1, 200, 200, 0.9, length_m=25),))
    with_boats = Scene(Path("a.png"), (Ship((100, 100, 108, 104), "boat"),), ())
    assert len(score_scenes([(with_boats, report)]).false_alarms) == 1


def test_evaluate_on_scenes(cli, tmp_path):
    write_picture(tmp_path / "a.png")
    ships = [
        {"box": box, "kind": "open_water", "length_px": ship.length_px, "axis_deg": ship.axis_deg}
        for box, ship in zip(BOUNDS[:2], SHIPS, strict=False)
    ]
    ships.append({"box": [10, 300, 40, 330], "kind": "berthed"})
    (tmp_path / "labels.json").write_text(json.dumps({"a.png": {"ships": ships}}))
    figures = json.loads(cli("evaluate", "ships", "--data", ".", "--json").out)
    assert [figures[name] for name in ("precision", "recall", "f1")] == pytest.approx([2 / 3] * 3)
    assert figures["false_alarms_per_100_km2"] == pytest.approx(100 / 1.872)
    assert {kind: row["recall"] for kind, row in figures["recall_by_kind"].items()} == {
        "berthed": 0,
        "open_water": 1,
    }
    assert figures["mean_length_error_m"] < 15
    assert "open_water" in cli("evaluate", "ships", "--data", ".").out


def test_evaluate_with_min_length_leaves_shorter_labels_out(cli, tmp_path, flat):
    (folder := tmp_path / "frames").mkdir()
    write_picture(folder / "a.png")
    ships = [{"box": box} for box in (*BOUNDS, [10, 300, 18, 306])]
    (folder / "labels.json").write_text(json.dumps({"a.png": {"ships": ships}}))
    figures = json.loads(
        cli("evaluate", "ships", "--data", folder, "--json", "--min-length=50").out
    )
    assert (figures["model"]["min_length_m"], figures["ships"], figures["recall"]) == (50, 3, 1)
    ran = cli("evaluate", "ships", "--data", folder, "--min-length=900")
    assert "No label reaches 900 m" in ran.err
    refusal = cli("evaluate", "ships", "--data", flat, "--min-length=50")
    assert refusal.code == 2
    assert "not for chips" in refusal.err


def test_evaluate_on_chips(cli, flat):
    figures = json.loads(cli("evaluate", "ships", "--data", flat, "--threshold", "0", "--json").out)
    assert [figures[name] for name in ("tp", "fp", "tn", "fn")] == [10, 20, 0, 0]
    assert figures["auc"] > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_chip_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(200) < 0.3
    scores = (0.3 * labels + 0.05 + 0.6 * rng.random(200)).round(1)
    ours = metrics.chip_metrics(labels, scores, 0.5)
    assert ours.auc == pytest.approx(sklearn_metrics.roc_auc_score(labels, scores))
    assert ours.f1 == pytest.approx(sklearn_metrics.f1_score(labels, scores >= 0.5))
    assert ours.loss == pytest.approx(sklearn_metrics.log_loss(labels, scores))
    best = metrics.threshold_for_best_f1(labels, scores)
    assert best == max(set(scores), key=lambda t: sklearn_metrics.f1_score(labels, scores >= t))
    cautious = metrics.threshold_for_recall(labels, scores, 0.9)
    assert (scores[labels] >= cautious).mean() >= 0.9 > (scores[labels] > cautious).mean()
