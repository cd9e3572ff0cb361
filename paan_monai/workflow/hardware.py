"""The device, and the other processes of a `torchrun` job."""

import os
import sys
from pathlib import Path
from typing import TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import nn

from paan_monai import devices
from paan_monai.errors import InputError

Item = TypeVar("Item")
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """``cpu``, ``cuda`` or ``cuda:N``. ``auto`` is this process's GPU if there is one, else the CPU."""
    return torch.device(devices.choose_device(str(name), torch.cuda.device_count, int(os.environ.get("LOCAL_RANK", 0))))


def free_memory(device: torch.device) -> int:
    """Bytes that are free on ``device``. In a container, at most its limit."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return min(psutil.virtual_memory().available, sys.maxsize if limit == "max" else int(limit))


def join_processes() -> None:
    """Join the job that `torchrun` started: over NCCL with GPUs that have it, else over Gloo."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo")


def under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def rank_and_count() -> tuple[int, int]:
    if under_torchrun() and not dist.is_initialized():
        raise InputError("under torchrun, add multi_gpu_train.json or multi_gpu_evaluate.json to --config_file")
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def is_first_process() -> bool:
    """Whether this is the one that writes."""
    return rank_and_count()[0] == 0


def wait_for_processes() -> None:
    if dist.is_initialized():
        dist.barrier()


def gather(items: list[Item]) -> list[Item]:
    """Every rank's items, on every rank. Unlike MONAI's buffers, this does not hang when a rank has none."""
    if not dist.is_initialized():
        return items
    parts: list[list[Item]] = [[] for _ in range(dist.get_world_size())]
    dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def own_share(items: list[Item]) -> list[Item]:
    """This process's part of ``items``. Nothing is padded, so nothing is counted twice."""
    rank, count = rank_and_count()
    return items[rank::count]


def place(network: nn.Module, device: str | torch.device) -> nn.Module:
    """Move a network to ``device``, channels last."""
    return network.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def distributed(network: nn.Module) -> nn.Module:
    """The network whose gradients all processes of the job share."""
    return nn.parallel.DistributedDataParallel(network) if dist.is_initialized() else network
