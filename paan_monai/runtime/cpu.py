"""The CPU back end: the network compiled by OpenVINO. It needs no torch once the model is in the cache."""

import hashlib
import logging
import os
import platform
import queue
import threading
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from paan_monai.devices import choose_precision
from paan_monai.files import hash_file
from paan_monai.runtime.cache import cached
from paan_monai.runtime.compiling import compile_model, load_parts
from paan_monai.runtime.offline import import_offline
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import prepare_frame
from paan_monai.segmentation.settings import Model

MAX_WORKERS = 8
OPENVINO_TYPES = {"float32": "f32", "bfloat16": "bf16"}
# The code that a compiled model depends on.
SOURCES = ("networks/*.py", "runtime/tracing.py", "runtime/graph_edits.py", "runtime/compiling.py")

logger = logging.getLogger(__name__)


class Engine:
    """A compiled network that any number of threads may call."""

    def __init__(self, parts: list[Any]) -> None:
        self.workers: int = parts[-1].get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._idle: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        for _ in range(self.workers):
            requests = [part.create_infer_request() for part in parts]
            for earlier, later in pairwise(requests):
                later.set_input_tensor(earlier.get_output_tensor())
            # OpenVINO sets up its NumPy binding at the first use, and two threads that get there together deadlock.
            requests[0].get_input_tensor().data[0] = 0
            self._idle.put(requests)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """(S, S, 3) uint8 RGB to (channels, S, S) float32 logits."""
        requests = self._idle.get()
        try:
            requests[0].get_input_tensor().data[0] = pixels
            for request in requests:
                if self.workers == 1:  # on this thread: waking another costs the fast model a tenth of its time
                    request.infer(share_outputs=True)
                else:  # on whichever of OpenVINO's streams is free
                    request.start_async()
                    request.wait()
            logits = requests[-1].get_output_tensor().data[0]
            return np.stack([cv2.resize(each, pixels.shape[:2], interpolation=cv2.INTER_LINEAR) for each in logits])
        finally:
            self._idle.put(requests)


class CompiledModel:
    """A model, or its click head and encoder, compiled for this CPU or taken from the cache."""

    def __init__(self, model: Model, precision: str, *, clicks: bool = False) -> None:
        self._model, self._clicks = model, clicks
        if limit := os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA"):
            os.environ.setdefault("OV_CPU_MAX_ISA", limit)  # or OpenVINO plans for kernels that its oneDNN withholds
        self._openvino = import_offline("openvino")
        self._core = self._openvino.Core()
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        supported = ("bfloat16", "float32") if "BF16" in capabilities else ("float32",)
        self.precision = choose_precision(precision, supported, "CPU")
        package = Path(__file__).parents[1]
        code = b"".join(path.read_bytes() for pattern in SOURCES for path in sorted(package.glob(pattern)))
        self._key = {
            "weights": model.settings.weights_sha256,
            "click_head": clicks and hash_file(model.click_head),
            "network": model.settings.network,
            "input_size": model.settings.input_size,
            "precision": self.precision,
            "code": hashlib.sha256(code).hexdigest(),
            "openvino": self._openvino.__version__,
            "cpu": [platform.machine(), self._core.get_property("CPU", "FULL_DEVICE_NAME"), capabilities],
        }
        self._compiled = cached(self._key, self._compile)

    def load(self, *, many: bool) -> list[Any]:
        """Its parts, set up for one frame at a time or for ``many``."""
        options = self._options(many)
        try:
            return load_parts(self._core, self._compiled, options)
        except RuntimeError as refusal:
            # Virtual machines that share a cache can have one CPU name and different instructions. Only OpenVINO's
            # refusal tells them apart, so it goes into the key, and each keeps an entry of its own.
            self._compiled = cached(self._key | {"refusal": str(refusal)}, self._compile)
            return load_parts(self._core, self._compiled, options)

    def _options(self, many: bool) -> dict[str, Any]:
        return {
            "INFERENCE_PRECISION_HINT": OPENVINO_TYPES[self.precision],
            "PERFORMANCE_HINT": "THROUGHPUT" if many else "LATENCY",
            "PERFORMANCE_HINT_NUM_REQUESTS": str(MAX_WORKERS),
            "ENABLE_CPU_PINNING": False,  # pinned threads cannot step aside for decoding, or for a second process
        }

    def _compile(self) -> bytes:
        logger.info("Compiling %s for this CPU, once", self._model.click_head if self._clicks else self._model.weights)
        return compile_model(self._model, self._options(many=False), self._clicks)


class CpuBackend:
    """Runs a model in bfloat16 where the CPU has instructions for it, and else in float32.

    One frame is done soonest with all cores on it, and many with one frame on each core. Each of these two engines
    is loaded when it is first needed.
    """

    def __init__(self, model: Model, precision: str) -> None:
        self._model, self._compiled = model, CompiledModel(model, precision)
        self.precision = self._compiled.precision
        self._engines: dict[bool, Engine] = {}
        self._loading = threading.Lock()

    @property
    def workers(self) -> int:
        """How many frames to keep in flight."""
        return self.engine(many=True).workers

    def logits(self, rgb: np.ndarray, box: Box, *, many: bool) -> np.ndarray:
        """(channels, S, S) float32 logits for that box of an (H, W, 3) uint8 frame, alone or one of ``many``."""
        return self.engine(many=many)(prepare_frame(rgb, self._model.settings.input_size, box).pixels)

    def engine(self, *, many: bool) -> Engine:
        with self._loading:
            if many not in self._engines:
                self._engines[many] = Engine(self._compiled.load(many=many))
            return self._engines[many]
