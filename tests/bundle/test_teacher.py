"""Training with a teacher model."""

import pytest
import torch

from paan_monai import Segmenter
from paan_monai.data.layouts import find_data
from paan_monai.errors import InputError
from paan_monai.metrics.scores import summarise
from paan_monai.runtime.scoring import score_samples
from paan_monai.workflow.handlers.teaching import unlikeness
from paan_monai.workflow.launch import train


class NoLabels(torch.nn.Module):
    def forward(self, logits, target):
        return 0 * logits.sum()


def test_a_teacher_alone_teaches_a_network_of_another_size(synthetic_data, tiny_recipe, tiny_model, tmp_path):
    options = tiny_recipe | {"input_size": 96, "epochs": 20, "val_fraction": 0, "val_interval": 20}
    train(synthetic_data, tmp_path / "run", teacher=tiny_model, loss=NoLabels(), **options)
    frames = find_data(synthetic_data).training
    student, teacher = (summarise(score_samples(Segmenter(run), frames)).dice for run in (tmp_path / "run", tiny_model))
    assert student > teacher - 0.1 > 0.6


def test_a_taught_run_resumes_exactly(synthetic_data, tiny_recipe, tiny_model, tmp_path):
    options = tiny_recipe | {"teacher": tiny_model, "presence": True, "schedule": "constant", "val_fraction": 0}
    train(synthetic_data, tmp_path / "whole", epochs=2, **options)
    train(synthetic_data, tmp_path / "parts", epochs=1, **options)
    train(synthetic_data, tmp_path / "parts", epochs=2, resume=True, **options)
    assert (tmp_path / "whole/model.pt").read_bytes() == (tmp_path / "parts/model.pt").read_bytes()


def test_a_baseline_takes_no_teacher(synthetic_data, tiny_recipe, tiny_model, tmp_path):
    with pytest.raises(InputError, match="teacher needs the architecture paan"):
        train(synthetic_data, tmp_path / "run", teacher=tiny_model, architecture="unet", **tiny_recipe)
    assert not (tmp_path / "run").exists()


def test_unlikeness_is_one_less_the_alignment_of_the_gram_matrices():
    torch.manual_seed(0)
    own = torch.randn(3, 5, 4, 4)
    taught = torch.cat([own[:, :2], torch.randn(3, 6, 4, 4)], dim=1)
    rows = [each.transpose(0, 1).flatten(1).T for each in (own, taught)]
    grams = [(x := (each - each.mean(0)) / each.std(0)) @ x.T for each in rows]
    alignment = torch.cosine_similarity(grams[0].flatten(), grams[1].flatten(), dim=0)
    assert unlikeness(own, taught).item() == pytest.approx(1 - alignment.item(), abs=1e-4)
    assert unlikeness(own, 3 * own.flip(1) + 1).item() == pytest.approx(0, abs=1e-4)
