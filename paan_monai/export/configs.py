"""The bundle's configs, set to the one model that it holds."""

from typing import Any

from paan_monai.export.origin import Origin
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.workflow.configs import RECIPES, config_file, read_configs, recipe_of


def bundle_configs(settings: ModelSettings, origin: Origin) -> dict[str, dict[str, Any]]:
    """Each JSON config by its name. Training follows the model's recipe, and inference takes ``models/model.pt``."""
    configs = {path.stem: read_configs(path.stem) for path in config_file("train").parent.glob("*.json")}
    overlays = {name: configs.pop(name) for names in RECIPES.values() for name in names[1:]}
    recipe = overlays.get(recipe_of(settings), {}) | origin.recipe | settings.network
    configs["train"] |= {name: value for name, value in recipe.items() if name in configs["train"]}
    configs["train"]["input_size"] = settings.input_size
    configs["inference"]["model"] = "$@bundle_root + '/models/model.pt'"

    metadata = configs["metadata"]
    for side in metadata["network_data_format"].values():
        for tensor in side.values():
            tensor["spatial_shape"] = [settings.input_size] * 2
    if origin.shipped_name != "accurate":
        metadata.pop("eval_metrics", None)
        metadata["description"] = (
            "A network that outlines polyps in colonoscopy frames. models/model.json describes it."
        )
    if not origin.shipped_name:
        metadata |= {
            "authors": "Not stated",
            "data_source": "Not stated",
            "copyright": "See LICENSE and models/LICENSE",
        }
    return configs
