"""Builds that Python cannot load, tested on the same cases through cpp_ext/tests/replay.cpp."""

import os
import platform
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings

from support import ROOT
from support.gpu_stand_in import build_kernels
from support.integer_reference import (
    feature_cases,
    gather_cases,
    network_cases,
    reference_chips,
    reference_features,
    reference_logits,
    reference_means,
    reference_resampled,
    reference_rows,
    resample_cases,
    row_cases,
    screener_case,
    some_marked,
    stack_cases,
)

pytestmark = pytest.mark.builds
SOURCE = ROOT / "cpp_ext"
ARM = "aarch64-linux-gnu"


def build(folder, *options):
    for step in (["-S", SOURCE, "-B", folder, *options], ["--build", folder, "--parallel", "2"]):
        subprocess.run(["cmake", *step], check=True, stdout=subprocess.DEVNULL)
    return folder / "replay"


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    from edgeship import _native

    # Where the processor has VNNI, the real instructions are what is tested.
    emulate = platform.machine() == "x86_64" and "avx512-vnni" not in _native.instruction_sets()
    options = ["-DEDGESHIP_SANITIZE=ON", f"-DEDGESHIP_EMULATED_VNNI={'ON' if emulate else 'OFF'}"]
    return [build(tmp_path_factory.mktemp("sanitized"), *options)]


@pytest.fixture(scope="module")
def arm_binary(tmp_path_factory):
    if not (shutil.which(f"{ARM}-g++") and shutil.which("qemu-aarch64")):
        pytest.skip(f"needs g++-{ARM} and qemu-user")
    return build(
        tmp_path_factory.mktemp("arm"),
        f"-DCMAKE_TOOLCHAIN_FILE={SOURCE / 'aarch64.cmake'}",
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",
    )


@pytest.fixture(scope="module")
def arm(arm_binary):
    return ["qemu-aarch64", "-cpu", "cortex-a76", arm_binary]


@pytest.fixture(scope="module", params=["sanitized", "arm"])
def replay(request):
    return request.getfixturevalue(request.param)


def send(command, *parts):
    """Runs the command with the parts as its input, lists as int32, and returns its output."""
    data = b"".join(
        np.asarray(p, np.int32 if isinstance(p, list) else None).tobytes() for p in parts
    )
    done = subprocess.run(command, input=data, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


@settings(max_examples=100)
@given(case=stack_cases())
@example(case=screener_case((1, 90, 4200), threads=3))
@example(case=screener_case((1, 400, 130), threads=2, largest_weight=63))
def test_every_path_agrees_with_numpy_bit_for_bit(replay, case):
    layers, images, threads = case
    parts = [list(images.shape), images, [threads, len(layers)]]
    for layer in layers:
        sizes = [layer.window.height, layer.window.stride, *layer.weights.shape[2:]]
        parts += [sizes, layer.weights, layer.bias, layer.scale]
    paths = len(send(replay).split())
    expected = reference_logits(layers, images)
    marks, blanked = some_marked(expected)
    assert send([*replay, "stack"], *parts, [0]) == expected.tobytes() * paths
    assert send([*replay, "stack"], *parts, [marks.size], marks) == blanked.tobytes() * paths


@settings(max_examples=100)
@given(case=network_cases())
def test_networks_agree_with_numpy_bit_for_bit(replay, case):
    operations, chips, threads = case
    parts = [list(chips.shape), chips, [threads, len(operations)]]
    for operation in operations:
        parts.append([["convolution", "max_pool", "sum_pool", "add"].index(operation.kind)])
        for value in vars(operation).values():
            if isinstance(value, np.ndarray):
                parts += [[value.size], value]
            else:
                parts.append(np.float32(value) if isinstance(value, float) else np.int32(value))
    expected = reference_logits(operations, chips).tobytes()
    assert send([*replay, "network"], *parts) == expected * len(send(replay).split())


@settings(max_examples=40)
@given(case=feature_cases())
def test_features_agree_with_numpy(replay, case):
    frame, cell_px, cells, cutoffs, marks, threads = case
    expected = marks & reference_features(frame, cell_px, cells, cutoffs)
    parts = [cell_px, cells, threads, marks.size], marks.view(np.uint8), [len(cutoffs)], cutoffs
    assert send([*replay, "features"], [1, *frame.shape], frame, *parts) == expected.tobytes()


@settings(max_examples=40)
@given(case=gather_cases())
def test_gathering_agrees_with_numpy(replay, case):
    frame, cuts, size = case
    chips = send([*replay, "gather"], [1, *frame.shape], frame, [size, len(cuts)], cuts)
    assert chips == reference_chips(frame, cuts, size).tobytes()


@settings(max_examples=40)
@given(case=row_cases())
def test_placing_and_probing_rows_agree_with_numpy(replay, case):
    rows, left, right, step, threads = case
    sizes = [left, left + rows.shape[1] + right, step, threads]
    expected = b"".join(part.tobytes() for part in reference_rows(rows, left, right, step))
    assert send([*replay, "rows"], [1, *rows.shape], rows, sizes) == expected


@settings(max_examples=40)
@given(case=resample_cases())
def test_resampling_agrees_with_numpy(replay, case):
    rows, group, down, across, threads = case
    taps = [part for array in (*down, *across) for part in ([array.size], array)]
    expected = reference_means(rows, *group), reference_resampled(rows, down, across)
    got = send([*replay, "resample"], [1, *rows.shape], rows, [*group, threads], *taps)
    assert got == b"".join(part.tobytes() for part in expected)


@pytest.mark.skipif(platform.system() != "Linux", reason="preloads the sanitizer as Linux does")
def test_gpu_kernels_are_clean_under_the_sanitizers(tmp_path):
    """The stand-in's device memory is NumPy's, which the preloaded sanitizer guards too."""
    pytest.importorskip("cuda.bindings")
    # The sanitizer's stack checks do not follow coroutines.
    options = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "--param=asan-stack=0"]
    runtimes = [f"-print-file-name={name}" for name in ("libasan.so", "libstdc++.so")]
    environment = os.environ | {
        "EDGESHIP_EMULATED_KERNELS": str(build_kernels(tmp_path, "-O2", *options)),
        "LD_PRELOAD": " ".join(
            subprocess.check_output(["c++", r], text=True).strip() for r in runtimes
        ),
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    tests = [ROOT / "tests/engines/gpu/test_native_cuda.py", "-k", "random or (peaks and 0.3)"]
    command = [sys.executable, "-m", "pytest", "-qxs", "-n0", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
def test_the_sanitized_build_covers_vnni(sanitized):
    assert b"avx512-vnni" in send(sanitized).split()


@pytest.mark.parametrize(
    ("processor", "expected"),
    [("cortex-a76", b"neon-dot neon portable"), ("cortex-a53", b"neon portable")],
)
def test_arm_paths_are_chosen_at_run_time(arm_binary, processor, expected):
    assert send(["qemu-aarch64", "-cpu", processor, arm_binary]).split() == expected.split()


def innermost_loops(disassembler, file):
    listing = subprocess.check_output([disassembler, "-d", "--no-show-raw-insn", file], text=True)
    lines = [(int(at, 16), text) for at, text in re.findall(r"(?m)^ +([0-9a-f]+):\t(.*)", listing)]
    since_branch = []
    for at, text in lines:
        since_branch.append((at, text))
        if branch := re.match(r"(?:b\.\w+|j\w+)\s+([0-9a-f]+) ", text):
            start = int(branch[1], 16)
            if since_branch[0][0] <= start < at:
                yield "\n".join(text for at, text in since_branch if at >= start)
            since_branch = []


def test_the_arm_inner_loops_use_sdot_and_spill_nothing(arm_binary):
    loops = [loop for loop in innermost_loops(f"{ARM}-objdump", arm_binary) if "sdot" in loop]
    assert max(loop.count("sdot") for loop in loops) >= 20
    assert [loop for loop in loops if re.search(r"\[(sp|x29)|\bst[rp1]\b|\bstur\b", loop)] == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
def test_the_vnni_inner_loops_neither_spill_nor_copy_a_vector():
    from edgeship import _native

    loops = [loop for loop in innermost_loops("objdump", _native.__file__) if "vpdpbusd" in loop]
    assert max(loop.count("vpdpbusd") for loop in loops) >= 48
    assert [loop for loop in loops if re.search(r"zmm\d+,[^%\n]*\(|vmovdqa\d+ %zmm", loop)] == []
