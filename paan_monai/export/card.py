"""The zoo bundle's model card and terms. The shipped models' figures and credits go only with the shipped weights."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError
from paan_monai.locations import bundle_root
from paan_monai.segmentation.settings import SHIPPED_MODELS, Model, ModelSettings
from paan_monai.workflow.configs import flag_or_path

SECTIONS = (
    "Authors,Tags,Model Description,Data,Preprocessing,Performance,System Configuration,Usage,Limitations,Citation"
)
# The Hub's license_link takes only LICENSE, LICENSE.md or a URL, and LICENSE is the code's.
HUB_HEADER = """---
library_name: monai
pipeline_tag: image-segmentation
license: other
license_name: see-models-license
license_link: LICENSE.md
tags: [medical, colonoscopy, polyp-segmentation]
---

"""
HUB_LICENCE = "The weights' terms are in [models/LICENSE](models/LICENSE), and the code's in [LICENSE](LICENSE).\n"


class Origin:
    """What is known of where a model's weights came from, so that its bundle claims nothing else.

    Attributes:
        shipped: ``accurate`` or ``fast`` if the weights are those, else None.
        config, validation: the records of its run, if it has any.
        independent: whether its run is known to have had no other model as a start or a teacher.
    """

    def __init__(self, model: Model) -> None:
        known = {name: (bundle_root() / "models" / file).with_suffix(".json") for name, file in SHIPPED_MODELS.items()}
        self.shipped = next((name for name in known if ModelSettings.read(known[name]) == model.settings), None)
        self.config, self.validation = (
            _read_record(model.weights.with_name(name)) if model.weights.name == "model.pt" and not self.shipped else {}
            for name in ("config.json", "validation.json")
        )
        may_load_weights = any(part in self.config.get("changed_parts", ()) for part in ("network", "train#handlers"))
        tuned = flag_or_path(self.config.get("finetune", True))
        self.independent = not (tuned or self.config.get("teacher") or may_load_weights)


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot read this record of the run ({error}). Restore it or remove it.") from error


def plain(values: dict[str, Any]) -> dict[str, Any]:
    """The entries that are a number or one word: nothing that MONAI would run, or Markdown take for markup."""
    return {name: value for name, value in values.items() if re.fullmatch(r"[\w.+-]+", f"{name}{value}")}


def documents(settings: ModelSettings, origin: Origin, title: str) -> dict[str, str]:
    """The text of each file, by its path in the bundle. Hugging Face shows the README at the root."""
    sections, own = _sections("README.md"), _sections("zoo_card.md")
    terms = {name: _read(name) for name in ("LICENSE", "models/LICENSE", "docs/data_license.txt")}
    opening = f"This bundle holds the `{origin.shipped}` model of paan-monai, as `models/model.pt`."
    if not origin.shipped:
        opening = "This bundle holds a model that was trained with paan-monai. It is not one of that project's own."
        sections = {name: sections[name] for name in ("Tags", "Citation")} | own
        sections["Performance"] += _table("Figure", origin.validation)
        terms["docs/data_license.txt"] = (
            "These weights were trained on data that is not stated here. They may also derive from the paan-monai\n"
            f"weights, whose data is credited below.\n\n{terms['docs/data_license.txt']}"
        )
    if origin.independent:
        terms["models/LICENSE"] = "The terms of these weights are not stated. Their publisher sets them.\n"
        terms["docs/data_license.txt"] = "The data that these weights were trained on, and its terms, are not stated.\n"
    facts = opening + _table("Setting", settings.network | asdict(settings))
    sections |= {"Model Description": f"{facts}\n\n{sections.get('Model Description', '')}", "Usage": own["Usage"]}
    card = f"# {title}\n\nFor research and education. Not for clinical use.\n"
    for name, text in (dict.fromkeys(SECTIONS.split(","), "Not stated.") | sections).items():
        card += f"\n## {name}\n\n{text.strip()}\n"
    return {"docs/README.md": card, "README.md": HUB_HEADER + card, "LICENSE.md": HUB_LICENCE, **terms}


def _read(name: str) -> str:
    return (bundle_root() / name).read_text("utf-8")


def _sections(document: str) -> dict[str, str]:
    """By heading, without the links into the repository."""
    unlinked = re.sub(r"\[([^\]]+)\]\((?!https?:|#)[^)]*\)", r"\1", _read(f"docs/{document}"))
    parts = [part.strip() for part in re.split(r"^## +(.+)$", unlinked, flags=re.MULTILINE)]
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _table(heading: str, values: dict[str, Any]) -> str:
    shown = {name: value for name, value in plain(values).items() if name != "format_version"}
    rows = [f"| `{name}` | {round(value, 4) if isinstance(value, float) else value} |" for name, value in shown.items()]
    return "\n".join([f"\n\n| {heading} | Value |", "|---|---|", *rows]) if rows else ""
