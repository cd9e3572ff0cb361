import csv
import time

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from paan_monai.cli.main import main
from paan_monai.networks import build_network
from paan_monai.study.complexity import WHOLE, count_macs, measure
from paan_monai.study.grid import VARIANTS


def tiny(backbone="test_resnet", **settings):
    return build_network({"backbone": backbone, "width": 16, **settings}, 64).eval()


def test_attention_is_counted():
    class Attention(nn.Module):
        def forward(self, tokens):
            return nn.functional.scaled_dot_product_attention(tokens, tokens[:, :, :7], tokens[:, :, :7, :3])

    network = Attention()
    assert count_macs(network, torch.rand(1, 2, 10, 8))[network] == 2 * 10 * 7 * (8 + 3)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_macs_agree_with_torchs_own_counter(backbone):
    """fvcore also counts normalisation and resizing, which are a few percent of a network this small."""
    network, image = tiny(backbone), torch.rand(1, 3, 64, 64)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(image)
    assert 1 <= count_macs(network, image)[network] / (counter.get_total_flops() / 2) < 1.08


@pytest.mark.parametrize("variant", ["paan", "no-pfd-e", "backbone-unet"])
def test_parts_add_up_to_the_whole(variant):
    costs = measure(tiny(**VARIANTS[variant].settings), 64, "cpu", 0)
    whole = costs.pop(WHOLE)
    assert sum(cost.parameters for cost in costs.values()) == whole.parameters
    assert 0.97 * whole.macs < sum(cost.macs for cost in costs.values()) <= whole.macs


def test_time_is_charged_to_the_part_that_takes_it():
    network = tiny(pfd_e=False)
    network.decoder.head.register_forward_hook(lambda *_: time.sleep(0.05))
    costs = measure(network, 64, "cpu", 1)
    assert min(costs["ESA-d"].seconds, costs[WHOLE].seconds) >= 0.05
    assert all(cost.seconds > 0 for cost in costs.values())


def table2(folder, *arguments):
    assert main(["complexity", "-o", str(folder), "--device", "cpu", *arguments]) == 0
    with (folder / "table2.csv").open() as stream:
        return {(row["Model"], row["Part"]): row for row in csv.DictReader(stream)}


def test_the_table_replaces_only_an_earlier_one_and_only_on_request(tmp_path, capsys):
    command = ["complexity", "-o", str(tmp_path), "--model", "fast", "--device", "cpu", "--repeats", "0"]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 1, 0]
    (tmp_path / "table2.tex").write_text("mine")
    assert main([*command, "--overwrite"]) == 1 and "table2.tex: lies where" in capsys.readouterr().err
    assert (tmp_path / "table2.tex").read_text() == "mine"


def test_the_papers_network_is_near_its_published_size(tmp_path):
    rows = table2(tmp_path, "--model", "paper", "--repeats", "0")
    ours, theirs = rows["paper", WHOLE], rows["PAAN", WHOLE]
    assert (ours["Source"], theirs["Source"], ours["PyTorch (ms)"]) == ("measured", "published", "")
    for column in ("Parameters (M)", "MACs (G)"):
        assert float(ours[column]) == pytest.approx(float(theirs[column]), rel=0.1)


def test_a_run_and_its_variants_are_timed(tmp_path, tiny_model):
    rows = table2(tmp_path, "--model", str(tiny_model), "--variants", "paan", "no-esa", "--repeats", "2")
    whole, ablated = rows[str(tiny_model), WHOLE], rows[f"{tiny_model}, w/o ESA", WHOLE]
    assert float(whole["Segmenter (ms)"]) > 0 and float(ablated["PyTorch (ms)"]) > 0
    assert ablated["Segmenter (ms)"] == ""  # it has no weights to deploy
    assert float(ablated["Parameters (M)"]) < float(whole["Parameters (M)"])


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--model", "nowhere"], "no such weights"), (["--repeats", "-1"], "at least 0")]
)
def test_bad_arguments(arguments, message, capsys):
    assert main(["complexity", *arguments]) == 1
    assert message in capsys.readouterr().err
