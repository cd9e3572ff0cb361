"""Writing the stand-alone bundle. It gets its name only after its own code has given the source model's logits."""

import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from paan_monai.errors import InputError, PaanError
from paan_monai.export.card import Origin, documents, plain
from paan_monai.export.code import rename, scripts
from paan_monai.export.formats import Export, check_logits, probe_image, probe_logits
from paan_monai.files import write_text
from paan_monai.networks.weights import load_network
from paan_monai.segmentation.settings import Model, ModelSettings
from paan_monai.workflow.configs import config_file, plain_settings, read_configs, recipe_of, recipe_settings

LARGE_FILE = 25_000_000  # bytes: the zoo's repository takes no larger file, only a link to it
CONFIGS = ("metadata", "inference", "evaluate", "train", "multi_gpu_train", "multi_gpu_evaluate")
# Settings of a run that can hold a path of the machine that trained it, or that hold for that run alone.
LOCAL = "dataset_dir polyp_free val_dir output_dir resume model pretrained finetune precision cuda_graph compile"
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


def bundle_configs(settings: ModelSettings, origin: Origin) -> dict[str, dict[str, Any]]:
    """Each JSON config by its name, with the changes that zoo.json lists, and set to this model and its recipe."""
    configs = {name: read_configs(name) for name in CONFIGS} | {"finetune": plain_settings("finetune")}
    for name, config in configs.items():
        for key, value in read_configs("zoo").get(name, {}).items():
            _change(config, key, value, overlay=name == "evaluate")

    recipe = recipe_settings(recipe_of(settings)) | (origin.config if origin.independent else {})
    train, metadata = configs["train"], configs["metadata"]
    if "_target_" in settings.network:  # its arguments are the author's data, so they stay in model.json
        train["own_model"] = {"_target_": "paan_monai.segmentation.settings.find_model", "model": "@bundle_root"}
        train["network_def"]["description"]["base"] = "$@base_model or @own_model"
    else:
        recipe |= settings.network
    recipe |= {"input_size": settings.input_size, "presence": "presence" in settings.channels}
    options = (plain_settings("train").keys() & train.keys()) - set(LOCAL.split())
    train |= {name: value for name, value in plain(recipe).items() if name in options}

    inputs, outputs = (metadata["network_data_format"][side] for side in ("inputs", "outputs"))
    inputs["image"]["spatial_shape"] = outputs["pred"]["spatial_shape"] = [settings.input_size] * 2
    outputs["pred"]["num_channels"] = len(settings.channels)
    metadata["pred_classes"] = (
        f"one channel of logits for each of: {', '.join(settings.channels)}. Postprocessing makes one mask of them, "
        "whose values channel_def names"
    )
    if origin.shipped != "accurate":
        metadata.pop("eval_metrics", None)
        metadata["description"] = "A network that outlines polyps in colonoscopy frames. See models/model.json."
    if not origin.shipped:
        metadata |= {"authors": "Not stated", "data_source": "Not stated", "copyright": "See LICENSE.md"}
    return configs


def _change(config: dict[str, Any], key: str, value: Any, overlay: bool) -> None:
    """Set or remove the entry with this id. An overlay's own keys are whole ids."""
    *parents, last = [key] if overlay else key.split("#")
    for parent in parents:
        config = config[parent]
    if value is None:
        del config[last]
    elif last.startswith("-"):
        entries = config[last[1:]]
        entries[:] = [each for each in entries if not (isinstance(each, dict) and each.get("_target_") in value)]
    else:
        config[last.lstrip("+")] = config[last[1:]] + value if last.startswith("+") else value


def _write(model: Model, folder: Path, weights_url: str | None) -> None:
    origin, network = Origin(model), model.settings.network
    configs = bundle_configs(model.settings, origin)
    texts = {f"configs/{name}.json": json.dumps(config, indent=4) + "\n" for name, config in configs.items()}
    texts["configs/train.json"] = texts["configs/train.json"].replace("datasets.split_finger", "lean.split_finger")
    texts["configs/logging.conf"] = config_file("logging", ".conf").read_text("utf-8")
    code = scripts("".join(texts.values()) + network.get("_target_", ""))
    texts = {name: rename(text) for name, text in texts.items()} | code
    texts |= documents(model.settings, origin, configs["metadata"]["name"])
    texts["requirements.txt"] = _requirements(configs["metadata"])
    if model.weights.stat().st_size > LARGE_FILE:
        texts["large_files.yml"] = (
            f'large_files:\n  - path: "models/model.pt"\n    url: {json.dumps(weights_url or NO_URL)}\n'
            f'    hash_val: "{model.settings.weights_sha256}"\n    hash_type: "sha256"\n'
        )
    for name, text in texts.items():
        write_text(folder / name, text)
    shutil.copyfile(model.weights, folder / "models" / "model.pt")
    renamed = {"_target_": rename(network["_target_"])} if "_target_" in network else {}
    replace(model.settings, network=network | renamed).write(folder / "models" / "model.json")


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
