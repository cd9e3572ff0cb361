import json
import os
import platform
import queue
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import paan_monai
from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError, PaanError
from paan_monai.files import hash_file
from paan_monai.networks.weights import load_network, save_model
from paan_monai.runtime.cpu import CompiledModel
from paan_monai.segmentation.settings import find_model

FRAMES = [draw_frame(2000 + seed, (144 + 16 * seed, 240))[0] for seed in range(6)]


@pytest.fixture(scope="module")
def segmenter(tiny_model):
    return Segmenter(tiny_model, device="cpu")


@pytest.fixture(scope="module")
def alone(segmenter):
    return [segmenter(frame).probabilities for frame in FRAMES]


def assert_same(results, expected):
    for result, probabilities in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.probabilities, probabilities, atol=0.03)


def test_a_frame_gives_a_mask_probabilities_and_polyps(segmenter, dice):
    rgb, truth = draw_frame(1001, (288, 416))
    result = segmenter(rgb)
    assert (result.mask.dtype, result.probabilities.dtype) == (bool, np.float32)
    assert result.probabilities.shape == truth.shape
    assert dice(result.mask, truth) > 0.7
    assert sum(polyp.area for polyp in result.polyps) == result.mask.sum()


def test_both_precisions_give_the_result_of_plain_pytorch(segmenter, synthetic_frame, in_pytorch, dice):
    expected = in_pytorch(segmenter.model, synthetic_frame)
    with torch.autocast("cpu"):  # a caller's setting must not reach the cache
        exact = Segmenter(segmenter.model, device="cpu", precision="float32")(synthetic_frame)
    np.testing.assert_allclose(exact.probabilities, expected.probabilities, atol=1e-4)
    assert dice(segmenter(synthetic_frame).mask, expected.mask) >= 0.99


@pytest.mark.parametrize("name", ["accurate", "fast"])
def test_a_shipped_model_gives_the_mask_of_plain_pytorch_on_a_real_frame(name, real_frame, in_pytorch, dice):
    segmenter = Segmenter(name)
    expected = in_pytorch(segmenter.model, real_frame).mask
    assert dice(segmenter(real_frame).mask, expected) >= 0.99
    assert dice(next(segmenter.stream([real_frame])).mask, expected) >= 0.99


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "webp"])
def test_a_lossless_file_gives_the_arrays_result(segmenter, alone, tmp_path, suffix):
    path = tmp_path / f"frame.{suffix}"
    Image.fromarray(FRAMES[0]).save(path, lossless=True)
    assert_same([segmenter(path), segmenter(str(path)), *segmenter.stream([path])], [alone[0]] * 3)


def test_views_read_only_arrays_and_floats_give_the_same_result(segmenter, alone):
    bgr, frozen = FRAMES[0][..., ::-1].copy(), FRAMES[0].copy()
    frozen.flags.writeable = False
    frames = [bgr[..., ::-1], frozen, np.asfortranarray(FRAMES[0]), FRAMES[0] / 255, Image.fromarray(FRAMES[0])]
    assert_same(map(segmenter, frames), [alone[0]] * 5)
    assert_same(segmenter.stream(frames), [alone[0]] * 5)


def test_a_field_of_view_is_given_for_all_frames_or_for_one(segmenter):
    height, width = FRAMES[0].shape[:2]
    canvas = np.random.default_rng(0).integers(0, 256, (400, 500, 3), np.uint8)
    canvas[50 : 50 + height, 200 : 200 + width] = FRAMES[0]
    box = (200, 50, 200 + width, 50 + height)
    expected = np.zeros((400, 500), np.float32)
    expected[50 : 50 + height, 200 : 200 + width] = segmenter(FRAMES[0], (0, 0, width, height)).probabilities
    fixed = Segmenter(segmenter.model, device="cpu", field_of_view=np.array(box))
    results = [
        fixed(canvas),
        *fixed.stream([(canvas, None)]),
        segmenter(canvas, box),
        *segmenter.stream([(canvas, box)]),
    ]
    assert_same(results, [expected] * 4)
    assert {result.field_of_view for result in results} == {box}
    assert fixed(canvas, (0, 0, 99, 99)).field_of_view == (0, 0, 99, 99)


def test_a_stream_keeps_its_order_though_the_source_reuses_its_buffer(segmenter):
    frames = [frame[:144] for frame in FRAMES] * 3

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    assert_same(list(segmenter.stream(camera())), [segmenter(frame).probabilities for frame in frames])


def test_a_live_source_gets_each_result_before_its_next_frame(segmenter, alone):
    camera = queue.Queue()
    results = segmenter.stream(camera.get(timeout=30) for _ in FRAMES)
    for frame, expected in zip(FRAMES, alone, strict=True):
        camera.put(frame)
        assert_same([next(results)], [expected])
    assert list(results) == []


def test_a_bad_frame_ends_a_stream_in_its_turn_and_not_the_segmenter(segmenter, alone, tmp_path):
    results = segmenter.stream([FRAMES[0], tmp_path / "missing.png", FRAMES[1]])
    assert_same([next(results)], alone[:1])
    with pytest.raises(InputError, match=r"missing\.png"):
        next(results)
    assert_same(segmenter.stream(FRAMES), alone)


def test_threads_share_a_segmenter(tiny_model, alone):
    segmenter = Segmenter(tiny_model, device="cpu")
    with ThreadPoolExecutor(8) as pool:
        streams = [pool.submit(lambda: list(segmenter.stream(FRAMES * 3))) for _ in range(2)]
        assert_same(list(pool.map(segmenter, FRAMES * 10)), alone * 10)
    for stream in streams:
        assert_same(stream.result(), alone * 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "acurate"}, "no such weights"),
        ({"device": "gpu"}, "Unknown device"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"precision": "int4"}, "precision 'int4'"),
        ({"precision": "float16"}, "CPU here cannot run"),
        ({"field_of_view": (0, 0, 10)}, "four whole numbers"),
        ({"field_of_view": (0.1, 0.1, 0.9, 0.9)}, "four whole numbers"),
    ],
)
def test_a_wrong_option_is_refused(tiny_model, options, message):
    with pytest.raises(InputError, match=message):
        Segmenter(**{"model": tiny_model, "device": "cpu"} | options)


def test_a_wrong_frame_is_refused(segmenter):
    with pytest.raises(InputError, match="channels first"):
        segmenter(FRAMES[0].transpose(2, 0, 1))
    with pytest.raises(InputError, match="does not lie inside"):
        segmenter(FRAMES[0], (0, 0, 999, 50))
    for one_frame in (FRAMES[0], "frame.png"):
        with pytest.raises(InputError, match="iterable of frames"):
            segmenter.stream(one_frame)


def test_a_warm_start_from_a_read_only_install_imports_no_torch_and_writes_nothing(segmenter, python, tmp_path):
    site = tmp_path / "site"
    shutil.copytree(Path(paan_monai.__file__).parent, site / "paan_monai")
    shutil.copytree(os.environ["PAAN_CACHE"], site / "cache")
    shutil.copytree(segmenter.model.weights.parent, site / "run")
    Image.fromarray(FRAMES[0]).save(site / "frame.png")
    before = {path: hash_file(path) for path in site.rglob("*") if path.is_file()}
    program = """
import sys, paan_monai
segmenter = paan_monai.Segmenter("run", device="cpu")
print(segmenter("frame.png").mask.sum(), paan_monai.__file__, {"torch", "monai", "timm"} & set(sys.modules))
"""
    folders = [site, *(path for path in site.rglob("*") if path.is_dir())]
    try:
        for folder in folders:
            folder.chmod(0o555)
        area, source, heavy = python("-B", "-c", program, cwd=site, PAAN_CACHE=site / "cache").split()
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert (int(area), heavy) == (segmenter(FRAMES[0]).mask.sum(), "set()")
    assert Path(source).is_relative_to(site)
    assert {path: hash_file(path) for path in site.rglob("*") if path.is_file()} == before


def test_two_processes_fill_one_cache_and_a_damaged_one_mends_itself(segmenter, alone, python, tmp_path, monkeypatch):
    Image.fromarray(FRAMES[0]).save(tmp_path / "frame.png")
    monkeypatch.setenv("PAAN_CACHE", str(tmp_path / "cache \u00e9"))
    program = """
import sys, paan_monai
print(paan_monai.Segmenter(sys.argv[1], device="cpu")("frame.png").mask.sum())
assert "torch" not in sys.modules
"""
    with ThreadPoolExecutor(2) as pool:
        areas = pool.map(lambda _: int(python("-c", program, segmenter.model.weights, cwd=tmp_path)), range(2))
    assert list(areas) == [segmenter(FRAMES[0]).mask.sum()] * 2
    (entry,) = tmp_path.glob("cache*/*.compiled")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-5000] + bytes(5000))
    assert_same([Segmenter(segmenter.model, device="cpu")(FRAMES[0])], alone[:1])
    assert not entry.read_bytes().endswith(bytes(5000))


def test_new_weights_at_the_same_path_are_compiled_anew_and_a_new_threshold_is_not(segmenter, tmp_path, monkeypatch):
    state = load_network(segmenter.model).state_dict()
    shutil.copy(segmenter.model.weights, tmp_path / "model.pt")
    replace(segmenter.settings, threshold=0.9).write(tmp_path / "model.json")
    with monkeypatch.context() as patch:
        patch.setattr(CompiledModel, "_compile", lambda _: pytest.fail("compiled again"))
        assert 0 < Segmenter(tmp_path, device="cpu")(FRAMES[0]).mask.sum() < segmenter(FRAMES[0]).mask.sum()
    found_before = find_model(tmp_path)
    state["stages.2.head.bias"] += 1000
    save_model(state, segmenter.settings, tmp_path / "model.pt")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="weights changed"):
        patch.setenv("PAAN_CACHE", str(tmp_path / "cache"))
        Segmenter(found_before, device="cpu")
    assert Segmenter(tmp_path, device="cpu")(FRAMES[0], (0, 0, 240, 144)).mask.all()


@pytest.mark.parametrize("process", ["this", "child"])
def test_pickled_code_in_the_weights_does_not_run(tiny_model, tmp_path, monkeypatch, process):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"weight": Trap()}, tmp_path / "model.pt")
    settings = find_model(tiny_model).settings
    replace(settings, weights_sha256=hash_file(tmp_path / "model.pt")).write(tmp_path / "model.json")
    if process == "child":
        monkeypatch.delitem(sys.modules, "monai")
    with pytest.raises(InputError, match="not plain weights"):
        Segmenter(tmp_path, device="cpu")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="limits an x86 CPU's instructions")
def test_a_cpu_without_bfloat16_runs_in_float32_from_the_same_cache(segmenter, in_pytorch, python, tmp_path):
    Image.fromarray(FRAMES[0]).save(tmp_path / "frame.png")
    program = """
import json, sys, paan_monai
segmenter = paan_monai.Segmenter(sys.argv[1], device="cpu")
print(json.dumps([segmenter.precision, segmenter("frame.png").probabilities.tolist()]))
"""
    printed = python("-c", program, segmenter.model.weights, cwd=tmp_path, ONEDNN_MAX_CPU_ISA="AVX2")
    precision, probabilities = json.loads(printed)
    assert precision == "float32"
    np.testing.assert_allclose(probabilities, in_pytorch(segmenter.model, FRAMES[0]).probabilities, atol=1e-4)


def test_an_entry_that_openvino_refuses_is_compiled_again_and_kept(segmenter, alone, tmp_path, monkeypatch):
    monkeypatch.setenv("PAAN_CACHE", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(CompiledModel, "_compile", lambda _: b"whole, but not for this machine")
        Segmenter(segmenter.model, device="cpu")
    assert_same([Segmenter(segmenter.model, device="cpu")(FRAMES[0])], alone[:1])
    monkeypatch.setattr(CompiledModel, "_compile", lambda _: pytest.fail("compiled again"))
    assert_same(Segmenter(segmenter.model, device="cpu").stream(FRAMES[:1]), alone[:1])


def test_a_compiling_process_that_fails_is_reported_and_nothing_is_cached(tiny_model, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise MemoryError('out of memory')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "monai")
    monkeypatch.setenv("PAAN_CACHE", str(tmp_path))
    with pytest.raises(PaanError, match=r"status 1.*out of memory"):
        Segmenter(tiny_model, device="cpu")
    assert not list(tmp_path.glob("*.compiled"))
