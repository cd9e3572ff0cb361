"""Time the Segmenter, from a 1280x1024 frame to its mask, against the paper's network in plain PyTorch.

python scripts/benchmark_runtime.py [--image FRAME] [--device cuda] [--compare-runtimes]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch

from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.export.formats import export_model, probe_image
from paan_monai.imaging.frames import read_frame
from paan_monai.networks.paan import PAAN
from paan_monai.networks.weights import load_network, save_model
from paan_monai.runtime.offline import import_offline
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import prepare_frame
from paan_monai.segmentation.settings import ModelSettings

BASELINE = "PAAN() at 352 px, network only, PyTorch"
STREAM_LENGTH = 40

Case = Callable[[], object]


def baselines(device: str) -> dict[str, tuple[Case, int]]:
    """The paper's network in each plain setting. The quickest of them is the baseline."""

    def setting(layout: torch.memory_format, reduced: bool) -> Case:
        network = PAAN().eval().to(device, memory_format=layout)
        image = torch.rand(1, 3, 352, 352, device=device).contiguous(memory_format=layout)

        def run() -> None:
            with torch.inference_mode(), torch.autocast(image.device.type, enabled=reduced):
                network(image)
            if image.is_cuda:
                torch.cuda.synchronize(device)

        return run

    return {
        f"{BASELINE} {'autocast' if reduced else 'float32'}, {name}": (setting(getattr(torch, name), reduced), 1)
        for name in ("contiguous_format", "channels_last")
        for reduced in (False, True)
        if not reduced or device != "cpu" or torch.cpu._is_avx512_bf16_supported()  # emulated, it takes many seconds
    }


def paper_on_our_runtime(device: str, frame: np.ndarray) -> dict[str, tuple[Case, int]]:
    """With random weights, which take the same time as trained ones."""
    with tempfile.TemporaryDirectory() as folder:
        settings = ModelSettings(network={"backbone_version": 2}, input_size=352)
        save_model(PAAN().state_dict(), settings, Path(folder, "model.pt"))
        backend, whole = Segmenter(folder, device=device).backend, Box(0, 0, *frame.shape[1::-1])
    return {"PAAN() at 352 px, on our runtime": (lambda: backend.logits(frame, whole, many=False), 1)}


def product(name: str, segmenter: Segmenter, frame: np.ndarray) -> dict[str, tuple[Case, int]]:
    label = f"{name}, {segmenter.precision}"
    return {
        f"{label}: frame to mask": (lambda: segmenter(frame).mask, 1),
        f"{label}: stream, per frame": (
            lambda: [result.mask.any() for result in segmenter.stream([frame] * STREAM_LENGTH)],
            STREAM_LENGTH,
        ),
    }


def runtimes(name: str, segmenter: Segmenter, frame: np.ndarray) -> dict[str, tuple[Case, int]]:
    """The same network, without resizing, in each CPU runtime."""
    model, size = segmenter.model, segmenter.settings.input_size
    image, pixels = probe_image(size), prepare_frame(frame, size).pixels
    network = load_network(model).to(memory_format=torch.channels_last)
    with tempfile.TemporaryDirectory() as folder:
        session = import_offline("onnxruntime").InferenceSession(export_model(model, "onnx", Path(folder)).path)

    def pytorch(reduced: bool) -> Case:
        return torch.inference_mode()(torch.autocast("cpu", enabled=reduced)(lambda: network(torch.from_numpy(image))))

    def openvino(precision: str) -> Case:
        engine = Segmenter(model, device="cpu", precision=precision).backend.engine(many=False)
        return lambda: engine(pixels)

    cases = {
        "PyTorch float32": pytorch(False),
        "ONNX Runtime float32": lambda: session.run(None, {"image": image}),
        "OpenVINO float32": openvino("float32"),
    }
    if segmenter.precision == "bfloat16":
        cases |= {"PyTorch bfloat16": pytorch(True), "OpenVINO bfloat16": openvino("bfloat16")}
    return {f"{name}, network only: {runtime}": (case, 1) for runtime, case in cases.items()}


def time_in_turns(cases: dict[str, tuple[Case, int]], rounds: int, turn: float) -> dict[str, float]:
    """The median milliseconds a frame. The cases take turns, so that a change in the machine's load hits them all."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for case, _ in cases.values():
        case()
    for _ in range(rounds):
        for name, (case, frames) in cases.items():
            time.sleep(0.1)  # for the previous runtime's threads to stop spinning
            end = time.perf_counter() + turn
            while (start := time.perf_counter()) < end:
                case()
                times[name].append((time.perf_counter() - start) * 1000 / frames)
    return {name: statistics.median(values) for name, values in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image", type=Path, help="a frame with a polyp, resized to 1280x1024 (default: synthetic)")
    parser.add_argument("--models", nargs="+", default=["accurate", "fast"], help="names or run folders")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compare-runtimes", action="store_true", help="also time PyTorch and ONNX Runtime (CPU)")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    frame = cv2.resize(read_frame(args.image), (1280, 1024)) if args.image else draw_frame(0, (1024, 1280))[0]
    print(f"Frame: {args.image.name if args.image else 'synthetic'}, 1280x1024, batch 1")
    cases = baselines(args.device) | paper_on_our_runtime(args.device, frame)
    for name in args.models:
        segmenter = Segmenter(name, device=args.device)
        print(f"{name}: {segmenter.settings.input_size} px, marks {segmenter(frame).mask.mean():.1%} of the frame")
        cases |= product(name, segmenter, frame)
        if args.compare_runtimes:
            cases |= runtimes(name, segmenter, frame)
    on_cpu = args.device == "cpu"
    print(f"Device: {f'CPU, {torch.get_num_threads()} threads' if on_cpu else torch.cuda.get_device_name(args.device)}")

    times = time_in_turns(cases, args.rounds, turn=0.8 if on_cpu else 0.3)
    width, baseline = max(map(len, times)), min(times[name] for name in times if name.startswith(BASELINE))
    print(f"\n{'':{width}} {'ms':>8} {'frames/s':>9} {'x baseline':>11}")
    for name, milliseconds in times.items():
        print(f"{name:{width}} {milliseconds:8.2f} {1000 / milliseconds:9.1f} {baseline / milliseconds:11.1f}")


if __name__ == "__main__":
    main()
