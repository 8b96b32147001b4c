"""`edgeship bench`, which times every engine."""

import json

import pytest

from edgeship.engines.gpu import driver

no_gpu = pytest.mark.skipif(not driver.gpu_fault(), reason="needs a machine without a GPU")


@no_gpu
@pytest.mark.slow
def test_bench_has_a_row_for_everything_and_no_number_for_what_cannot_run(cli, tmp_path):
    outputs = ["--json", "b.json", "--chart", "b.png"]
    ran = cli("bench", "--model", "ships-fast", "--quick", "--batches", "1,8", *outputs)
    rows = json.loads((tmp_path / "b.json").read_text())["rows"]
    timed = {
        (row["engine"], row["precision"], row["batch"]): row for row in rows if not row["reason"]
    }
    assert (ran.code, len(timed)) == (0, 12)
    assert timed["keras", "fp32", 8]["speedup_over_keras"] == 1
    assert (
        timed["onnxruntime", "fp32", 1]["max_drift"]
        < 1e-3
        < timed["native", "int8", 1]["max_drift"]
    )
    assert all(row["p99_ms"] >= row["p50_ms"] > 0 < row["peak_memory_mb"] for row in timed.values())
    for row in rows:
        if row["engine"] in ("cuda", "tensorrt"):
            assert "GPU" in row["reason"]
            assert not any(isinstance(value, int | float) for value in row.values())
    assert "simulated" in ran.out
    assert (tmp_path / "b.png").stat().st_size > 10_000
