"""Table 2: the parameters, multiply-accumulates and time of each model and its parts, beside the published figures."""

import math
import platform
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from paan_monai import networks
from paan_monai.data.synthetic import draw_frame
from paan_monai.devices import choose_device
from paan_monai.errors import at_least
from paan_monai.networks.baselines import BackboneUNet
from paan_monai.reports.published import COMPLEXITY
from paan_monai.reports.tables import Table
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.settings import Model, ModelSettings, find_model
from paan_monai.study.grid import PAAN, VARIANTS
from paan_monai.workflow.configs import recipe_settings
from paan_monai.workflow.hardware import place

with warnings.catch_warnings(action="ignore"):  # fvcore scripts a loss as it is imported, which torch deprecates
    from fvcore.nn import FlopCountAnalysis
    from fvcore.nn.jit_handles import get_shape

WHOLE = "whole"
WARM_UP = 3
FRAME = (1024, 1280)
_DIGITS = {"Parameters (M)": 2, "MACs (G)": 2, "PyTorch (ms)": 1, "Segmenter (ms)": 1}


class Cost(NamedTuple):
    """Of one frame. ``seconds`` is None if nothing was timed."""

    parameters: int
    macs: int
    seconds: float | None


def find_parts(network: nn.Module) -> dict[str, list[nn.Module]]:
    """The modules of each part. Together they hold every parameter; MONAI's U-Nets are not divided."""
    if isinstance(network, networks.PAAN):
        encoders, stages = list(network.encoders), list(network.stages)
        return {"backbone": [network.backbone], "PFD-e": encoders, "ESA-d": [network.decoder], "UACA": stages}
    if isinstance(network, BackboneUNet):
        rest = [module for module in network.children() if module is not network.backbone]
        return {"backbone": [network.backbone], "decoder": rest}
    return {}


def measure(network: nn.Module, size: int, device: str, repeats: int) -> dict[str, Cost]:
    """The cost of ``WHOLE`` and of each part on a (1, 3, size, size) frame, in evaluation mode and float32."""
    parts = {WHOLE: [network.eval()], **find_parts(network)}
    image = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    macs = count_macs(network, image)
    seconds: Mapping[str, float] = {}
    if repeats:
        seconds = _time_parts(place(network, device), image.to(device, memory_format=torch.channels_last), repeats)
    return {
        name: Cost(
            parameters=sum(parameter.numel() for module in modules for parameter in module.parameters()),
            macs=sum(macs[module] for module in modules),
            seconds=seconds.get(name),
        )
        for name, modules in parts.items()
    }


def count_macs(network: nn.Module, image: Tensor) -> dict[nn.Module, int]:
    """fvcore's count for each module, with the fused attention that it would pass over."""
    analysis = FlopCountAnalysis(network, image).set_op_handle("aten::scaled_dot_product_attention", _attention_macs)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # of tracing, whose graph is only counted
        counts = analysis.by_module()
    return {module: int(counts[name]) for name, module in network.named_modules()}


def _attention_macs(inputs: Sequence[Any], _: Sequence[Any]) -> int:
    """Every query meets every key, and then every value."""
    query, key, value = map(get_shape, inputs[:3])
    return math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def median_seconds(call: Callable[[], object], repeats: int, clock: Callable[[], float] = time.perf_counter) -> float:
    times = []
    for _ in range(WARM_UP + repeats):
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times[WARM_UP:])


@torch.inference_mode()
def _time_parts(network: nn.Module, image: Tensor, repeats: int) -> dict[str, float]:
    """The whole is timed undisturbed. The parts are timed inside other passes, which wait for a GPU at each part."""

    def clock() -> float:
        if image.is_cuda:
            torch.cuda.synchronize(image.device)
        return time.perf_counter()

    def mark(name: str, sign: int, *_: Any) -> None:
        passes[-1][name] += sign * clock()

    seconds = {WHOLE: median_seconds(partial(network, image), repeats, clock)}
    parts, passes = find_parts(network), []
    with ExitStack() as hooks:
        for name, modules in parts.items():
            for module in modules:
                hooks.enter_context(module.register_forward_pre_hook(partial(mark, name, -1)))
                hooks.enter_context(module.register_forward_hook(partial(mark, name, 1)))
        for _ in range(repeats if parts else 0):
            passes.append(dict.fromkeys(parts, 0.0))
            network(image)
    return seconds | {name: statistics.median(times[name] for times in passes) for name in parts}


def complexity_table(
    models: Sequence[str], variants: Sequence[str] = (PAAN,), *, device: str = "auto", repeats: int = 20
) -> Table:
    """Measure ``variants`` of each model: ``paper``, or what ``find_model`` takes. No ``repeats``, no timing."""
    at_least(0, whole=True, repeats=repeats)
    device = choose_device(device)
    found = {name: None if name == "paper" else find_model(name) for name in models}
    table = Table("Table 2: complexity", ["Model", "Part", "Source", "Input", *_DIGITS], labels=3)
    table.digits, precisions = _DIGITS, set()
    for name, model in found.items():
        for variant in dict.fromkeys(variants):
            settings = model.settings if model else _paper_settings()
            settings = replace(settings, network=settings.network | VARIANTS[variant].settings)
            network = networks.build_network(settings.network, settings.input_size)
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
    ]
    if repeats:
        table.notes.append(_timing_note(device, repeats, sorted(precisions)))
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
    if precisions:
        note += f" Segmenter: a synthetic {FRAME[1]}x{FRAME[0]} frame to its mask, in {', '.join(precisions)}."
    return note
