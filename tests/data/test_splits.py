import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from paan_monai.data import inspection
from paan_monai.data.check import quick_check
from paan_monai.data.inspection import inspect
from paan_monai.data.layouts import find_data
from paan_monai.data.splits import _joined, find_groups, fingerprint, split
from paan_monai.data.synthetic import draw_frame, write_synthetic
from paan_monai.errors import InputError


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    return find_data(write_synthetic(tmp_path_factory.mktemp("stills"), 60, shape=(48, 64))).training


@given(st.lists(st.integers(0, 9), min_size=2, max_size=60), st.floats(0.01, 0.99), st.integers(0, 99))
def test_groups_stay_whole_and_no_sample_is_lost(stills, groups, fraction, seed):
    samples = [replace(sample, group=str(group)) for sample, group in zip(stills, groups, strict=False)]
    training, validation = split(samples, fraction, seed)
    assert sorted(training + validation, key=samples.index) == samples
    assert not {sample.group for sample in training} & {sample.group for sample in validation}
    assert training and bool(validation) == (len(set(groups)) > 1)


def test_numbered_photographs_give_the_asked_fraction(stills):
    assert [len(split(stills, fraction)[1]) for fraction in (0, 0.001, 0.1, 0.5, 0.999)] == [0, 1, 6, 30, 59]
    assert split(stills, seed=1) != split(stills)


def test_the_split_ignores_place_names_and_order(stills, tmp_path):
    moved = [
        replace(sample, image=tmp_path / f"{99 - index}x.png", name=f"{99 - index}x")
        for index, sample in enumerate(stills)
    ]
    for sample, copy in zip(stills, moved, strict=True):
        shutil.copy(sample.image, copy.image)
    prints = [fingerprint(training=a, validation=b) for a, b in (split(stills), split(moved[::-1]))]
    assert prints[0] == prints[1]


def test_three_images_split_and_one_group_trains_whole(stills, put):
    assert [len(side) for side in split(stills[:3])] == [2, 1]
    assert split(stills[:1]) == (stills[:1], [])
    one_case = [replace(sample, group="case") for sample in stills[:3]]
    assert split(one_case) == (one_case, [])
    # Polyp-free frames alone could not choose a checkpoint.
    assert split([*one_case, put("a.png"), put("b.png")])[1] == []
    copies = [put(f"{index}.png", f"p{index}.png", pixels=draw_frame(0)) for index in range(3)]
    assert split(copies) == (copies, [])
    named = [replace(sample, group=sample.name) for sample in copies]
    assert [len(side) for side in split(named)] == [2, 1]


def test_each_kind_of_frame_gives_its_share(stills, put):
    sequences = [replace(sample, group=f"case {index // 5}") for index, sample in enumerate(stills[:30])]
    clean = [put(f"clean/{index}.png", group=f"clean {index // 6}") for index in range(18)]
    samples = sequences + stills[30:] + clean
    for seed in range(5):
        held = [(sample.group or "still").split()[0] for sample in split(samples, 1 / 6, seed)[1]]
        assert held == ["case"] * 5 + ["still"] * 5 + ["clean"] * 6
    for share, count in ((0, 0), (2 / 3, 12)):
        assert sum(not sample.mask for sample in split(samples, polyp_free_fraction=share)[1]) == count


def test_near_duplicates_join_frames_and_named_groups(stills, put):
    frame, mask = draw_frame(5)
    original = put("a.png", "a_mask.png", pixels=(frame, mask), group="one")
    flipped = put("b.jpg", "b_mask.png", pixels=(frame[:, ::-1], mask[:, ::-1]), group="two")
    small = put("c.jpg", "c_mask.png", pixels=(frame[::2, ::2], mask[::2, ::2]))
    samples = [original, stills[0], flipped, small, replace(stills[1], group="two")]
    assert find_groups(inspect(samples)[0]) == [[0, 2, 3, 4], [1]]


def test_numbered_video_frames_are_grouped_by_shot(put, film):
    frames = [frame for seed, count in enumerate((20, 12, 25, 15)) for frame in film(seed, count)]
    samples = [put(f"images/{index}.png", f"masks/{index}.png", pixels=frame) for index, frame in enumerate(frames)]
    assert [len(group) for group in find_groups(inspect(samples)[0])] == [20, 12, 25, 15]
    unnumbered = [replace(sample, name="frame") for sample in samples]
    assert len(find_groups(inspect(unnumbered)[0])) > 20


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1, max_size=40))
def test_joining_matches_connected_components(pairs):
    first, second = np.array(pairs).T
    labels = _joined(_joined(np.arange(30), first[::2], second[::2]), first[1::2], second[1::2])
    expected = connected_components(coo_array((np.ones(len(pairs)), (first, second)), (30, 30)), directed=False)[1]
    assert np.array_equal(labels[:, None] == labels, expected[:, None] == expected)


@pytest.mark.parametrize("fraction", [-0.1, 1, 10, float("nan"), "0.1", True, None])
def test_a_fraction_that_is_none_is_refused(stills, fraction):
    with pytest.raises(InputError, match="validation fraction"):
        split(stills, fraction)


def test_the_fingerprint_follows_content_and_sides(stills, put):
    a, b, c = stills[:3]
    prints = [
        fingerprint(training=[a, b], validation=[c]),
        fingerprint(training=[a], validation=[b, c]),
        fingerprint(training=[c], validation=[a, b]),
        fingerprint(training=[a, b, b], validation=[c]),
        fingerprint(training=[a, replace(b, mask=None)], validation=[c]),
        fingerprint(training=[replace(a, mask=b.mask), replace(b, mask=a.mask)], validation=[c]),
    ]
    assert len(set(prints)) == len(prints)
    assert fingerprint(validation=[c], training=[b, a], test=[]) == prints[0]
    assert fingerprint(test=[put("a.png")]) != fingerprint(test=[put("a.png", shape=(50, 64))])


def test_each_file_is_decoded_once(tmp_path, monkeypatch):
    data = find_data(write_synthetic(tmp_path, 5))
    read, decoded = inspection.open_endoscopy, []
    monkeypatch.setattr(inspection, "open_endoscopy", lambda path: decoded.append(path) or read(path))
    quick_check(data)
    fingerprint(training=split(data.training)[0])
    assert sorted(decoded) == [sample.image for sample in data.training]
