"""The bundle's model card and terms. The shipped models' figures and credits go only with the shipped weights."""

import re
from typing import Any

from paan_monai.export.origin import Origin
from paan_monai.locations import bundle_root
from paan_monai.segmentation.settings import ModelSettings

SECTIONS = (
    "Authors",
    "Tags",
    "Model Description",
    "Data",
    "Preprocessing",
    "Performance",
    "System Configuration",
    "Usage",
    "Limitations",
    "Citation",
)
HUB_HEADER = """---
library_name: monai
pipeline_tag: image-segmentation
license: other
license_name: see-models-license
license_link: models/LICENSE
tags: [medical, colonoscopy, polyp-segmentation]
---

"""
USAGE = """The bundle carries its code in `scripts/`. Run these in its folder:

```sh
pip install -r requirements.txt
python -m monai.bundle run --config_file configs/inference.json --dataset_dir IMAGES --output_dir OUT
python -m monai.bundle run --config_file "['configs/inference.json', 'configs/evaluate.json']" --dataset_dir DATA --output_dir SCORES
python -m monai.bundle run --config_file configs/train.json --dataset_dir DATA --output_dir RUN
python -m monai.bundle run --config_file "['configs/train.json', 'configs/finetune.json']" --dataset_dir DATA --output_dir TUNED
```

Inference writes `OUT/masks/<stem>.png`, 0/255 at each image's own size. DATA holds `images/` and `masks/`, paired by stem.
`train.json` starts from the backbone's pretrained weights, which it downloads, and `finetune.json` from this model.
`--model RUN` gives inference or evaluation a model that you trained. TensorRT is not supported."""  # noqa: E501


def documents(settings: ModelSettings, origin: Origin, metadata: dict[str, Any]) -> dict[str, str]:
    """The text of each file, by its path in the bundle. Hugging Face shows the README at the root."""
    root = bundle_root()
    card = _model_card((root / "docs" / "README.md").read_text("utf-8"), settings, origin, metadata["name"])
    terms = {name: (root / name).read_text("utf-8") for name in ("LICENSE", "models/LICENSE", "docs/data_license.txt")}
    if origin.independent:
        terms["models/LICENSE"] = "The terms of these weights are not stated. Their publisher sets them.\n"
        terms["docs/data_license.txt"] = "The data that these weights were trained on, and its terms, are not stated.\n"
    elif not origin.shipped_name:
        terms["docs/data_license.txt"] = (
            "These weights were trained on data that is not stated here. They may also derive from the paan-monai\n"
            f"weights, whose data is credited below.\n\n{terms['docs/data_license.txt']}"
        )
    return {"docs/README.md": card, "README.md": HUB_HEADER + card, **terms}


def _model_card(shipped_card: str, settings: ModelSettings, origin: Origin, title: str) -> str:
    unlinked = re.sub(r"\[([^\]]+)\]\((?!https?:|#)[^)]*\)", r"\1", shipped_card)  # links into the repository
    parts = re.split(r"^## +(.+)$", unlinked, flags=re.MULTILINE)
    sections = {heading.strip(): text.strip() for heading, text in zip(parts[1::2], parts[2::2], strict=True)}
    facts = settings.network | {
        "input_size": settings.input_size,
        "threshold": settings.threshold,
        "confidence_floor": settings.confidence_floor,
    }
    if origin.shipped_name:
        opening = f"This bundle holds the `{origin.shipped_name}` model of paan-monai, as `models/model.pt`."
    else:
        opening = "This bundle holds a model that was trained with paan-monai. It is not one of that project's own."
        sections = {name: sections[name] for name in ("Tags", "Citation")} | _sections_of_a_run(settings, origin)
    description = (opening, _table("Setting", facts), sections.get("Model Description", ""))
    sections |= {"Model Description": "\n\n".join(description).strip(), "Usage": USAGE}
    body = "".join(
        f"\n## {name}\n\n{sections.get(name, 'Not stated.')}\n" for name in dict.fromkeys([*SECTIONS, *sections])
    )
    return f"# {title}\n\nFor research and education. Not for clinical use.\n{body}"


def _sections_of_a_run(settings: ModelSettings, origin: Origin) -> dict[str, str]:
    performance = "Not measured."
    if origin.validation:
        performance = (
            "These figures are from the validation data that chose the weights, so they are optimistic. No test set "
            f"is reported.\n\n{_table('Figure', origin.validation)}"
        )
    return {
        "Preprocessing": (
            f"Each frame is cropped to the endoscope's field of view, squashed to {settings.input_size} pixels square, "
            "and scaled to 0..1 in RGB order."
        ),
        "Performance": performance,
        "Limitations": "The model is not a medical device. Its accuracy on other clinics and endoscopes is not known.",
    }


def _table(heading: str, values: dict[str, Any]) -> str:
    rows = (
        f"| `{name}` | {round(value, 4) if isinstance(value, float) else value} |" for name, value in values.items()
    )
    return "\n".join([f"| {heading} | Value |", "|---|---|", *rows])
