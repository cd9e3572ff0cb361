"""Writing the stand-alone bundle. It gets its name only after its own code has given the source model's logits."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from paan_monai.errors import InputError, PaanError
from paan_monai.export.card import documents
from paan_monai.export.code import rename, write_scripts
from paan_monai.export.configs import bundle_configs
from paan_monai.export.formats import Export, check_logits, probe_image, probe_logits
from paan_monai.export.origin import find_origin
from paan_monai.files import write_text
from paan_monai.networks.weights import load_network
from paan_monai.segmentation.settings import Model
from paan_monai.workflow.configs import config_file

LARGE_FILE = 25_000_000  # bytes: the zoo's repository takes no larger file, only a link to it
NO_URL = "REPLACE-WITH-A-PUBLIC-URL"
RUN_ALONE = """
import sys
sys.modules["paan_monai"] = None
sys.path.insert(0, ".")
import numpy, torch
from monai.bundle import ConfigParser
parser = ConfigParser()
parser.read_config("configs/inference.json")
with torch.no_grad():
    logits = parser.get_parsed_content("network_def")(torch.from_numpy(numpy.load("../image.npy")))
numpy.save("../logits.npy", logits.numpy())
"""


def export_bundle(model: Model, folder: Path, weights_url: str | None = None) -> Export:
    """Write a bundle that needs no ``paan_monai`` to a new folder. ``weights_url`` is where large weights will be."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: it exists, and a bundle is never written over anything. Give a new folder.")
    expected = probe_logits(load_network(model), model.settings.input_size)
    target = folder.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        draft = Path(scratch, "bundle")
        _write(model, draft, weights_url)
        difference = check_logits(_run_alone(draft, model.settings.input_size, folder), expected, folder)
        if target.exists():  # kept, since it may be a shell's current folder
            for entry in list(draft.iterdir()):
                entry.rename(target / entry.name)
        else:
            draft.rename(target)
    return Export(folder, difference)


def _write(model: Model, folder: Path, weights_url: str | None) -> None:
    origin = find_origin(model)
    configs = bundle_configs(model.settings, origin)
    texts = {f"configs/{name}.json": json.dumps(config, indent=4) + "\n" for name, config in configs.items()}
    texts["configs/logging.conf"] = config_file("logging", ".conf").read_text("utf-8")
    write_scripts("".join(texts.values()), folder / "scripts")
    texts = {name: rename(text) for name, text in texts.items()}
    texts |= documents(model.settings, origin, configs["metadata"])
    texts["requirements.txt"] = _requirements(configs["metadata"])
    if model.weights.stat().st_size > LARGE_FILE:
        texts["large_files.yml"] = (
            f'large_files:\n  - path: "models/model.pt"\n    url: {json.dumps(weights_url or NO_URL)}\n'
            f'    hash_val: "{model.settings.weights_sha256}"\n    hash_type: "sha256"\n'
        )
    for name, text in texts.items():
        write_text(folder / name, text)
    shutil.copyfile(model.weights, folder / "models" / "model.pt")
    model.settings.write(folder / "models" / "model.json")


def _requirements(metadata: dict[str, Any]) -> str:
    core = {"monai": "monai_version", "torch": "pytorch_version", "numpy": "numpy_version"}
    versions = {name: metadata[key] for name, key in core.items()} | metadata["required_packages_version"]
    return "".join(f"{name}=={version}\n" for name, version in versions.items())


def _run_alone(draft: Path, size: int, folder: Path) -> np.ndarray:
    """The logits of the network that the bundle's inference config builds, in a process without this package."""
    np.save(draft.parent / "image.npy", probe_image(size))
    done = subprocess.run([sys.executable, "-B", "-c", RUN_ALONE], cwd=draft, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise PaanError(f"{folder}: not written, since the bundle does not run on its own ({cause}).")
    return np.load(draft.parent / "logits.npy")
