"""The hold-out, the gate and the record of fine-tuning, none of which needs MONAI Label."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest

from paan_monai.apps.label.fine_tuning import History, Round, ServedModel, divide, fine_tune, judge
from paan_monai.data.samples import Sample
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.files import write_json
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask, write_mask
from paan_monai.imaging.pictures import write_picture
from paan_monai.metrics.scores import Summary


def labelled(folder, seeds, *, polyp=True, group=None):
    samples = []
    for seed in seeds:
        frame, mask = draw_frame(seed, polyp=polyp)
        sample = Sample(folder / f"{seed}.png", folder / "labels" / f"{seed}.png", group, f"{seed}x{seed}")
        write_picture(sample.image, frame)
        write_mask(sample.mask, mask)
        samples.append(sample)
    return samples


def names(samples):
    return [sample.name for sample in samples]


@pytest.fixture
def samples(tmp_path):
    return labelled(tmp_path, range(16)) + labelled(tmp_path, range(100, 108), polyp=False)


def test_an_empty_label_is_a_polyp_free_frame_on_both_sides(samples):
    training, hold_out, left_out = divide(samples, [])
    assert (len(training), len(hold_out), left_out) == (18, 6, [])
    assert [sum(sample.mask is None for sample in side) for side in (training, hold_out)] == [6, 2]


def hashes(samples):
    return [hashlib.sha256(sample.image.read_bytes()).hexdigest()[:16] for sample in samples]


def copy_of(sample, name, group=None):
    copy = Sample(sample.image.with_name(f"{name}.jpg"), sample.mask.with_name(f"{name}.png"), group, name)
    write_picture(copy.image, read_frame(sample.image)[:, ::-1].copy())
    write_mask(copy.mask, read_mask(sample.mask)[:, ::-1])
    return copy


def test_the_hold_out_grows_to_a_quarter_from_frames_that_were_never_trained_on(samples, tmp_path):
    trained, first, _ = divide(samples, [])
    assert divide(samples, names(first), hashes(trained))[1] == first
    renamed = [replace(sample, name=f"new name {sample.name}") for sample in trained]
    later = labelled(tmp_path, range(200, 216)) + labelled(tmp_path, range(300, 304), polyp=False)

    training, hold_out, _ = divide([*later, *renamed, *first], names(first), hashes(trained))

    assert set(names(first)) < set(names(hold_out)) < set(names(first + later))
    assert set(renamed) <= set(training)
    assert (len(hold_out), sum(sample.mask is None for sample in hold_out)) == (11, 3)


def test_a_near_duplicate_of_the_hold_out_joins_it_unless_its_video_was_trained_on(samples):
    (one, *trained), first, _ = divide(samples, [])
    one = replace(one, group="video")
    free, linked = copy_of(first[0], "free"), copy_of(first[1], "linked", "video")
    _, hold_out, left_out = divide([free, linked, one, *trained, *first], names(first), hashes([one, *trained]))
    assert (hold_out, left_out) == ([free, *first], [linked, one])


def test_a_record_of_format_1_goes_on_and_its_training_frames_are_never_held_out(samples, tmp_path):
    held = names(samples[:1])
    scores = {"served": {"dice": 0.5, "false_alarms": 0}, "tuned": {"dice": 0.75, "false_alarms": 0}}
    earlier = {"base": "fast", "outcome": "accepted", "reason": "The new model is served", "run": "round-001"}
    earlier |= {"options": {"epochs": 2}, **scores, "trained_on": 23, "left_out": []}
    write_json(tmp_path / "fine-tuning" / "rounds.json", {"format_version": 1, "hold_out": held, "rounds": [earlier]})
    assert History.read(tmp_path).dice("fast") == 0.75
    with pytest.raises(InputError, match="round-001: no such weights"):  # so it has divided the labels
        fine_tune(tmp_path, samples, "fast", "cpu", {})
    record = History.read(tmp_path)
    assert (record.hold_out, record.content()["rounds"][0]) == (held, earlier)
    assert set(record.trained) == set(hashes(samples[1:]))


def test_too_few_labels_or_sequences_are_refused(samples, tmp_path):
    with pytest.raises(InputError, match="needs 20 labelled frames, and there are 19"):
        divide(samples[:19], [])
    with pytest.raises(InputError, match="needs 10 labels with a polyp, and there are 9"):
        divide(samples[7:] + labelled(tmp_path, range(300, 305), polyp=False), [])
    with pytest.raises(InputError, match="all belong to one sequence"):
        divide([replace(sample, group="video") for sample in samples], [])
    with pytest.raises(InputError, match="no label with a polyp left"):
        divide(samples, ["deleted"])


@pytest.mark.parametrize(
    ("dice", "alarms", "accepted", "reason"),
    [
        (
            0.9,
            1,
            True,
            "new model is served: Dice went from 0.8000 to 0.9000 on 6 frames; false alarms went from 1 to 1",
        ),
        (0.8, 1, True, "new model is served"),
        (0.799, 0, False, "in Dice, so the served model stays"),
        (0.95, 2, False, "in false alarms, so the served model stays"),
        (0.1, 4, False, "in Dice and in false alarms"),
    ],
)
def test_the_gate(dice, alarms, accepted, reason):
    served = Summary(protocol="fixed", count=6, dice=0.8, polyp_free=4, false_alarms=1, false_alarm_rate=0.25)
    verdict = judge(served, replace(served, dice=dice, false_alarms=alarms))
    assert verdict[0] == accepted
    assert reason in verdict[1]


def test_a_failed_round_is_recorded_with_its_cause_and_changes_nothing(samples, tmp_path):
    write_mask(samples[3].mask, np.ones((40, 40), bool))
    with pytest.raises(InputError, match=r"3\.png is 40x40"):
        fine_tune(tmp_path, samples, "fast", "cpu", {})
    record = History.read(tmp_path)
    assert (record.rounds[0].outcome, record.hold_out, record.served("fast")) == ("failed", [], "fast")
    assert "3.png" in record.rounds[0].reason


@pytest.mark.parametrize("rate", [float("nan"), float("inf"), "fast"])
def test_an_option_that_is_no_number_is_refused_before_a_round_begins(samples, tmp_path, rate):
    with pytest.raises(InputError, match="learning_rate must be a number"):
        fine_tune(tmp_path, samples, "fast", "cpu", {"learning_rate": rate})
    assert not (tmp_path / "fine-tuning").exists()


def test_each_starting_model_has_its_own_line_of_rounds(tmp_path):
    record = History.read(tmp_path)
    for base, outcome in [("fast", "accepted"), ("accurate", "accepted"), ("fast", "rejected")]:
        record.rounds.append(Round(base=base, outcome=outcome, reason="", run=record.free_run().name))
    record.write()
    (tmp_path / "fine-tuning" / "round-004").mkdir()  # stopped before it was recorded
    record = History.read(tmp_path)
    assert [record.served(base)[-9:] for base in ("fast", "accurate", "other")] == ["round-001", "round-002", "other"]
    assert record.free_run().name == "round-005"


@pytest.mark.parametrize("content", ["{", "[]", json.dumps({"format_version": 3, "hold_out": [], "rounds": []})])
def test_a_record_that_cannot_be_read_is_named(tmp_path, content):
    (tmp_path / "fine-tuning").mkdir()
    (tmp_path / "fine-tuning" / "rounds.json").write_text(content)
    with pytest.raises(InputError, match=r"rounds\.json: cannot read"):
        History.read(tmp_path)


def test_the_model_is_not_rebuilt_for_each_request(tiny_model, tmp_path):
    served = ServedModel(tmp_path, str(tiny_model), "cpu")
    assert served.segmenter() is served.segmenter()
