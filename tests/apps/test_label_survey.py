import os
from contextlib import closing
from dataclasses import replace

import pytest

from paan_monai.apps.label import survey as module
from paan_monai.apps.label.survey import CACHE_NAME, Survey
from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.settings import find_model


@pytest.fixture(scope="module")
def segmenter(tiny_model):
    """With a calibration that puts the frames' confidences on both sides of a half."""
    model = find_model(tiny_model)
    logits = [Segmenter(model)(draw_frame(seed)[0]).region_logits.max() for seed in range(1, 6)]
    calibration = [0.5, 0.01 - 0.5 * float(sorted(logits)[2])]
    return Segmenter(replace(model, settings=replace(model.settings, calibration=calibration, confidence_floor=0.5)))


@pytest.fixture
def frames(tmp_path, segmenter):
    """Frames by id, from the least certain to the most."""

    def distance_from_a_half(path):
        polyps = unfloored(path).polyps
        return abs(polyps[0].confidence - 0.5) if polyps else 0.5

    unfloored = Segmenter(segmenter.model, min_confidence=0)

    paths = [tmp_path / f"{seed}.png" for seed in range(6)]
    for seed, path in enumerate(paths):
        write_picture(path, draw_frame(seed, polyp=seed > 0)[0])
    return {path.stem: path for path in sorted(paths, key=distance_from_a_half)}


def choose(folder, frames, segmenter, labelled=(), offered=None):
    with closing(Survey(folder)) as survey:
        survey.start(frames, labelled, segmenter)
        return survey.choose({key: (offered or {}).get(key, 0) for key in frames if key not in labelled}, labelled)


def test_the_least_certain_frame_comes_first_and_one_handed_out_yields(frames, segmenter, tmp_path):
    ids = list(frames)
    assert choose(tmp_path, dict(sorted(frames.items())), segmenter)["id"] == ids[0]
    assert choose(tmp_path, frames, segmenter, offered={ids[0]: 5})["id"] == ids[1]
    assert choose(tmp_path, frames, segmenter, offered=dict.fromkeys(ids, 9) | {ids[3]: 5})["id"] == ids[3]


def test_a_near_duplicate_of_a_labelled_frame_comes_last(frames, segmenter, tmp_path):
    ids = list(frames)
    write_picture(tmp_path / "copy.jpg", read_frame(frames[ids[0]])[2:, 2:].copy())
    frames["copy"] = tmp_path / "copy.jpg"
    labelled, order = ["copy"], []
    while choice := choose(tmp_path, frames, segmenter, labelled):
        labelled.append(choice["id"])
        order.append((choice["id"], choice["near_duplicate"]))
    assert order == [*((key, False) for key in ids[1:]), (ids[0], True)]


def test_scores_outlive_a_restart_until_the_file_changes(frames, segmenter, tmp_path):
    first = choose(tmp_path, frames, segmenter)
    path, status = frames[first["id"]], frames[first["id"]].stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert choose(tmp_path, frames, segmenter) == first  # so it was not read again
    path.touch()
    second = choose(tmp_path, frames, segmenter)
    assert (second["id"], second["unreadable"]) == (list(frames)[1], [first["id"]])


def test_a_damaged_cache_is_made_again(frames, segmenter, tmp_path):
    first = choose(tmp_path, frames, segmenter)
    cache = tmp_path / CACHE_NAME
    cache.write_bytes(cache.read_bytes()[:5000])
    assert choose(tmp_path, frames, segmenter) == first


def test_a_long_survey_does_not_hold_up_the_answer(frames, segmenter, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "PATIENCE", 0)
    with closing(Survey(tmp_path)) as survey:
        survey.give_way()
        survey.start(frames, (), segmenter)
        choice = survey.choose(dict.fromkeys(frames, 0), ())
    assert choice["id"] in frames
    assert (choice["scored"], choice["unlabelled"], choice["uncertainty"]) == (0, 6, None)


def test_a_frame_not_yet_scored_comes_before_one_that_was_skipped(frames, segmenter, tmp_path):
    skipped, *others = frames
    choose(tmp_path, {skipped: frames[skipped]}, segmenter)
    with closing(Survey(tmp_path)) as survey:
        survey.give_way()
        survey.start(frames, (), segmenter)
        assert survey.choose(dict.fromkeys(others, 0) | {skipped: 5}, (), patience=0)["id"] in others
