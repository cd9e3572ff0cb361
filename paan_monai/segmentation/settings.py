"""A model on disk: a weights file, and beside it the JSON file with the settings that every interface reads."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from paan_monai.errors import InputError
from paan_monai.files import hash_file, versioned_json, write_json
from paan_monai.locations import bundle_root

FORMAT_VERSION = 2
FORMAT_1_NETWORK = {"architecture", "backbone", "width", "pfd_e", "pfd", "esa"}
SHIPPED_MODELS = {"accurate": "model.pt", "fast": "model_fast.pt"}


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.clip(-80, 80)))


def class_names(classes: Sequence[str]) -> tuple[str, ...]:
    """The names of classes that are each given as NAME or as NAME=COLOUR."""
    return tuple(each.partition("=")[0].strip() for each in classes)


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """What a set of weights needs in order to be built, fed and read.

    Attributes:
        network: the description that ``paan_monai.networks.build_network`` takes: backbone, width and so on.
        input_size: the side of the square that the field of view is resized to.
        threshold: the probability from which a pixel is polyp.
        confidence_floor: regions with a lower confidence are dropped.
        calibration: the slope and the offset that take a region's logit to that of its confidence.
        weights_sha256: the hash of the weights file.
    """

    network: dict[str, Any]
    input_size: int
    threshold: float = 0.5
    confidence_floor: float = 0.0
    calibration: Sequence[float] = field(default_factory=lambda: [1.0, 0.0])
    weights_sha256: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.input_size, int) or self.input_size < 32:
            raise InputError(f"input_size must be a whole number of at least 32, got {self.input_size!r}")
        if not (0 < self.threshold < 1 and 0 <= self.confidence_floor <= 1):
            raise InputError(
                f"threshold and confidence_floor must lie in 0..1, got {self.threshold} and {self.confidence_floor}"
            )
        if len(self.calibration) != 2 or not (np.isfinite(self.calibration).all() and self.calibration[0] > 0):
            raise InputError(f"calibration must be a positive slope and an offset, got {self.calibration!r}")

    @property
    def channels(self) -> tuple[str, ...]:
        """What the network's output channels are logits of."""
        heads = ("outline", "presence") if self.network.get("presence") else ("outline",)
        return (*heads, *(f"class {name}" for name in self.classes))

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes that the network tells, if any."""
        return class_names(self.network.get("classes", ()) if "architecture" in self.network else ())

    def with_floor(self, min_confidence: float | None) -> "ModelSettings":
        """These settings at another operating point, or as they are for None."""
        if min_confidence is None:
            return self
        if not (isinstance(min_confidence, Real) and 0 <= min_confidence <= 1):
            raise InputError(f"min_confidence must be a number in 0..1, got {min_confidence!r}")
        return replace(self, confidence_floor=float(min_confidence))

    def confidence(self, region_logits: np.ndarray) -> np.ndarray:
        slope, offset = self.calibration
        return sigmoid(slope * region_logits + offset)

    def keeps(self, region_logits: np.ndarray) -> np.ndarray:
        """Which regions are sure enough for the mask."""
        return self.confidence(region_logits) >= self.confidence_floor

    def stored(self) -> dict[str, Any]:
        """As they stand in the JSON file and in exports, in the lowest format that can hold them."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        if self.network.keys() <= FORMAT_1_NETWORK and list(self.calibration) == [1, 0]:
            del content["calibration"]
            content["format_version"] = 1
        return content

    def write(self, path: Path) -> None:
        write_json(path, self.stored())

    @classmethod
    def read(cls, path: Path) -> "ModelSettings":
        advice = "Keep the JSON file that training wrote beside the weights."
        with versioned_json(path, FORMAT_VERSION, "the model's settings", advice) as content:
            return cls(**content)


@dataclass(frozen=True)
class Model:
    """A weights file and the settings that belong to it."""

    weights: Path
    settings: ModelSettings

    @property
    def click_head(self) -> Path:
        """Where the head that was trained on this model's backbone lies, if it has one."""
        return self.weights.with_name(f"{self.weights.stem}_clicks.pt")


def find_model(model: str | Path, root: str | Path | None = None) -> Model:
    """Resolve ``accurate``, ``fast``, a run folder, a bundle folder or a weights file, and check the weights' hash.

    The two names are looked up in the bundle at ``root``, by default the installed one.
    """
    path = Path(root or bundle_root(), "models", SHIPPED_MODELS[model]) if model in SHIPPED_MODELS else Path(str(model))
    if path.is_dir():
        path = path / "models" / "model.pt" if (path / "models").is_dir() else path / "model.pt"
    if not path.is_file():
        raise InputError(f"{path}: no such weights. Give {', '.join(SHIPPED_MODELS)}, a run folder or a .pt file.")
    path = path.resolve()
    settings = ModelSettings.read(path.with_suffix(".json"))
    if hash_file(path) != settings.weights_sha256:
        raise InputError(
            f"{path}: these are not the weights that {path.with_suffix('.json').name} describes (the hash differs). "
            "Copy both files again from the same run."
        )
    return Model(path, settings)
