import json

import numpy as np
import pytest

from paan_monai.cli.main import main
from paan_monai.imaging.masks import write_mask
from paan_monai.workflow.launch import train


@pytest.mark.parametrize("subfolder", ["", "one case/"])
def test_three_images_train_under_the_fingerprint_that_the_check_gives(subfolder, put, tiny_recipe, tmp_path):
    for name in "abc":
        put(f"data/images/{subfolder}{name}.png", f"data/masks/{subfolder}{name}.png")
    assert main(["check", str(tmp_path / "data"), "--json", str(tmp_path / "check.json")]) == 0
    split = json.loads((tmp_path / "check.json").read_text())["split"]
    assert len(split["validation"]) == (0 if subfolder else 1)
    train(tmp_path / "data", tmp_path / "run", epochs=1, **tiny_recipe)
    assert (tmp_path / "run" / "model.pt").is_file()
    assert split["fingerprint"] in (tmp_path / "run" / "config.json").read_text()


@pytest.mark.parametrize("full", [False, True])
def test_masks_without_a_shape_are_not_trained_on_or_evaluated(full, put, tiny_model, tmp_path, capsys):
    for name in "abc":
        write_mask(put(f"data/images/{name}.png", f"data/masks/{name}.png").mask, np.full((48, 64), full))
    for command in (["train", tmp_path / "data"], ["evaluate", tmp_path / "data", "--model", tiny_model]):
        assert main([*map(str, command), "-o", str(tmp_path / command[0])]) == 1
        assert "all 3 masks are empty or full" in capsys.readouterr().err
