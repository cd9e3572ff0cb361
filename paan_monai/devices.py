"""Choosing the device and the precision, without importing torch on a machine that has no GPU."""

import ctypes
import re
import sys
from collections.abc import Callable, Sequence

from paan_monai.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def choose_device(device: str, count_gpus: Callable[[], int] | None = None, own: int = 0) -> str:
    """Resolve ``auto``, ``cpu``, ``cuda`` or ``cuda:N`` to ``cpu`` or ``cuda:N``. Without an N, the GPU is ``own``."""
    count_gpus = count_gpus or _count_gpus
    if device == "cpu" or (device == "auto" and not count_gpus()):
        return "cpu"
    if not (match := re.fullmatch(r"auto|cuda(?::(\d+))?", device)):
        raise InputError(f"Unknown device {device!r}. Give auto, cpu, cuda or cuda:N.")
    index, count = int(match[1] or own), count_gpus()
    if index >= count:
        raise InputError(f"There is no device cuda:{index}: PyTorch finds {count} CUDA GPUs here. Give auto or cpu.")
    return f"cuda:{index}"


def choose_precision(precision: str, supported: Sequence[str], device: str) -> str:
    """Check ``precision`` against those that a device supports, the first of which is its default."""
    if precision == "auto":
        return supported[0]
    if precision not in supported:
        raise InputError(f"The {device} here cannot run in precision {precision!r}. Give auto, {', '.join(supported)}.")
    return precision


def _count_gpus() -> int:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
