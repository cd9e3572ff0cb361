"""Table 2: the size and speed of each model and its parts, beside the published figures."""

import platform
from collections.abc import Sequence
from dataclasses import replace

import torch

from paan_monai.data.synthetic import draw_frame
from paan_monai.devices import choose_device
from paan_monai.errors import at_least
from paan_monai.networks import build_network
from paan_monai.reports.tables import Table
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.settings import Model, ModelSettings, find_model
from paan_monai.study.cost import WHOLE, measure, median_seconds
from paan_monai.study.grid import PAAN, VARIANTS
from paan_monai.study.published import COMPLEXITY
from paan_monai.workflow.configs import recipe_settings

FRAME = (1024, 1280)
_DIGITS = {"Parameters (M)": 2, "MACs (G)": 2, "PyTorch (ms)": 1, "Segmenter (ms)": 1}


def complexity_table(
    models: Sequence[str], variants: Sequence[str] = (PAAN,), *, device: str = "auto", repeats: int = 20
) -> Table:
    """Measure ``variants`` of each model: ``paper``, or what ``find_model`` takes. No ``repeats``, no timing."""
    at_least(0, whole=True, repeats=repeats)
    device = choose_device(device)
    found = {name: None if name == "paper" else find_model(name) for name in models}
    table = Table(title="Table 2: complexity", header=["Model", "Part", "Source", "Input", *_DIGITS], labels=3)
    table.digits, precisions = _DIGITS, set()
    for name, model in found.items():
        for variant in dict.fromkeys(variants):
            settings = model.settings if model else _paper_settings()
            settings = replace(settings, network=settings.network | VARIANTS[variant].settings)
            network = build_network(settings.network, settings.input_size)
            costs = measure(network, settings.input_size, device, repeats)
            deployed = None
            if model and variant == PAAN and repeats:
                deployed, precision = _time_segmenter(model, device, repeats)
                precisions.add(precision)
            label = name if variant == PAAN else f"{name}, {VARIANTS[variant].title}"
            for part, (parameters, macs, seconds) in costs.items():
                times = [each and 1000 * each for each in (seconds, deployed if part == WHOLE else None)]
                table.rows.append([label, part, "measured", settings.input_size, parameters / 1e6, macs / 1e9, *times])
    table.rows += [[name, WHOLE, "published", None, *figures, None, None] for name, figures in COMPLEXITY.items()]
    table.notes = [
        "MACs are fvcore's count for one frame, with attention's two products added.",
        "Rows marked published are from Table 2 of the PAAN paper (MIDL 2024) and were not measured here. The paper "
        "names no input size, and may count the backbone's unused classifier (2.05 M parameters).",
        *[_timing_note(device, repeats, sorted(precisions))] * bool(repeats),
    ]
    return table


def _paper_settings() -> ModelSettings:
    recipe = recipe_settings("paper")
    network = {name: recipe[name] for name in ("architecture", "backbone", "width", "pfd_e", "pfd", "esa")}
    return ModelSettings(network=network, input_size=recipe["input_size"])


def _time_segmenter(model: Model, device: str, repeats: int) -> tuple[float, str]:
    segmenter, frame = Segmenter(model, device=device), draw_frame(0, FRAME)[0]
    return median_seconds(lambda: segmenter(frame).mask, repeats), segmenter.precision


def _timing_note(device: str, repeats: int, precisions: Sequence[str]) -> str:
    cpu = f"the CPU ({platform.machine()}, {torch.get_num_threads()} PyTorch threads)"
    hardware = cpu if device == "cpu" else torch.cuda.get_device_name(device)
    note = (
        f"Times are medians of {repeats} passes at batch 1 on {hardware}. "
        f"PyTorch: the network alone, eager, in float32 (torch {torch.__version__})."
    )
    deployed = f" Segmenter: a synthetic {FRAME[1]}x{FRAME[0]} frame to its mask, in {', '.join(precisions)}."
    return note + deployed * bool(precisions)
