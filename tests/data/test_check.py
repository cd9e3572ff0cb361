import json

import cv2
import numpy as np
import pytest
from PIL import Image

from paan_monai.cli.main import main
from paan_monai.data.check import PAIRS_PER_FRAME, check, quick_check
from paan_monai.data.layouts import find_data, find_test_sets
from paan_monai.data.near_duplicates import (
    NEAR,
    NEAR_WHEN_TURNED,
    Appearance,
    FrameFacts,
    describe,
    find_near_duplicates,
    has_near_duplicate,
)
from paan_monai.data.samples import Data
from paan_monai.data.splits import fingerprint, split
from paan_monai.data.synthetic import draw_frame, write_synthetic
from paan_monai.errors import InputError

# By the name of the planted file: the change, and the turn that the check must report.
LEAKS = {
    "same.bmp": (lambda a: a, ""),
    "recompressed.jpg": (lambda a: a, ""),
    "smaller.png": (lambda a: a[::2, ::2], ""),
    "stretched.jpg": (lambda a: a.repeat(4, 0).repeat(3, 1), ""),
    "padded.png": (lambda a: np.pad(a, [(4, 20), (60, 0), (0, 0)][: a.ndim]), ""),
    "mirrored.png": (lambda a: a[:, ::-1], "flipped left to right"),
    "upended.jpg": (lambda a: a[::-2, ::2], "flipped top to bottom"),
    "half-turn.png": (lambda a: np.rot90(a, 2), "rotated by 180 degrees"),
    "left-turn.png": (lambda a: np.rot90(a), "rotated by 90 degrees"),
    "right-turn.png": (lambda a: np.rot90(a, 3), "rotated by 90 degrees"),
    "transposed.png": (lambda a: a.swapaxes(0, 1), "transposed"),
}


def run(capsys, *arguments):
    status = main(["check", *map(str, arguments)])
    return status, "".join(capsys.readouterr())


def test_planted_leaks_are_all_printed_and_nothing_else(put, tmp_path, capsys):
    write_synthetic(tmp_path / "TrainDataset", 140)
    write_synthetic(tmp_path / "TestDataset" / "A", 20, seed=1)
    expected = set()
    for index, (name, (change, turn)) in enumerate(LEAKS.items()):
        pixels = [change(array) for array in draw_frame(13 * index)]
        leak = put(f"TestDataset/A/images/{name}", f"TestDataset/A/masks/{name[:-4]}.png", pixels=pixels)
        source = tmp_path / "TrainDataset" / "images" / f"synthetic_{13 * index:04d}.png"
        expected.add((str(source), str(leak.image), name == "same.bmp", turn, True))
    status, text = run(capsys, tmp_path, "--json", tmp_path / "check.json")
    summary = json.loads((tmp_path / "check.json").read_text())
    keys = ("first", "second", "identical", "turn", "leak")
    assert {tuple(pair[key] for key in keys) for pair in summary["duplicates"]} == expected
    assert [overlap["twins"] for overlap in summary["overlaps"]] == [11]
    assert status == 0 and "A: 11 of 31 frames have a near-duplicate in training (1 identical)" in text
    for index, name in enumerate(LEAKS):
        assert any(f"synthetic_{13 * index:04d}.png" in line and name in line for line in text.splitlines())
    data = find_data(tmp_path)
    training, validation = split(data.training)
    assert fingerprint(training=training, validation=validation) in text
    assert summary["test_fingerprint"] == summary["sets"]["A"]["fingerprint"] == fingerprint(**data.tests)
    assert "A: 11 of 31 frames have a near-duplicate in training (1 identical)." in quick_check(data)


def turns(patterns):
    return [np.rot90(flip, k, (-2, -1)) for flip in (patterns, patterns[..., ::-1]) for k in range(4)]


def brute_force(patterns):
    scores = np.einsum("tavyx,bvyx->tvab", turns(patterns), patterns, optimize=True).max(axis=1)
    return scores, (scores[0] >= NEAR) | (scores.max(axis=0) >= NEAR_WHEN_TURNED)


def test_the_fast_comparison_matches_turning_each_pattern():
    frames = [draw_frame(seed % 70, (48, 64))[0] for seed in range(140)]
    frames = [np.rot90(frame[:, :: (-1) ** (index // 4)], index % 4).copy() for index, frame in enumerate(frames)]
    facts = [FrameFacts((48, 64), bytes([index]), describe(frame)) for index, frame in enumerate(frames)]
    patterns = np.array([found.appearance.patterns for found in facts])
    scores, near = brute_force(patterns)
    earlier, later, similarity, _ = map(np.concatenate, zip(*find_near_duplicates(facts), strict=True))
    assert len(earlier) == 70 and np.array_equal([later, earlier], np.nonzero(np.tril(near, -1)))
    assert np.allclose(similarity, scores.max(axis=0)[later, earlier], atol=1e-4)
    assert has_near_duplicate(patterns[70:], patterns[:10]).tolist() == [True] * 10 + [False] * 60
    assert not has_near_duplicate(patterns, patterns[:0]).any()


@pytest.mark.parametrize("blur", [0.1, 0.7, 1.2], ids=["fine", "mixed", "coarse"])
def test_pairs_just_over_the_threshold_are_found_however_far_apart(blur):
    noise = np.random.default_rng(0).standard_normal((600, 32, 32), np.float32)
    patterns = np.array([cv2.GaussianBlur(each, (0, 0), blur) for each in noise]).reshape(300, 2, 32, 32)
    patterns /= np.linalg.norm(patterns, axis=(2, 3), keepdims=True)
    for index in range(32):  # each turn, in each view, just over and just under
        turn, view = index % 8, index // 8 % 2
        wanted = (NEAR_WHEN_TURNED if turn else NEAR) + (0.0002 if index < 16 else -0.0002)
        first, other = turns(patterns[index, view])[turn], patterns[260 + index, view]
        other = other - np.vdot(other, first) * first
        patterns[260 + index, view] = wanted * first + np.sqrt(1 - wanted**2) * other / np.linalg.norm(other)
    # The same frames in another order, and fewer of them, must not be answered from an earlier search.
    for chosen in (patterns, patterns[:270], np.concatenate([patterns[127::-1], patterns[128:]])):
        facts = [FrameFacts((1, 1), b"%d" % index, Appearance(each, None)) for index, each in enumerate(chosen)]
        earlier, later, *_ = map(np.concatenate, zip(*find_near_duplicates(facts), strict=True))
        assert len(earlier) >= 10 and np.array_equal([later, earlier], np.nonzero(np.tril(brute_force(chosen)[1], -1)))


def test_one_changed_pixel_in_the_surround_makes_a_frame_distinct(put):
    frame, mask = draw_frame(0)
    changed = frame.copy()
    changed[0, 0, 0] += 1
    assert np.array_equal(describe(frame).patterns, describe(changed).patterns)
    samples = [put("a.png", pixels=(frame, mask)), put("b.png", pixels=(changed, mask))]
    assert [pair.identical for pair in check(Data(samples)).duplicates] == [False]


def test_a_shared_surround_or_blankness_makes_no_pair(put):
    samples = []
    for seed in range(12):
        frame = np.pad(draw_frame(seed, (90, 110), polyp=False)[0], [(10, 10), (70, 10), (0, 0)], constant_values=12)
        frame[65:105, 5:55] = (40, 180, 140)
        cv2.putText(frame, "ID 0042", (3, 20), cv2.FONT_HERSHEY_PLAIN, 0.9, (255, 255, 255))
        samples.append(put(f"{seed}.png", pixels=(frame, frame[..., 0] > 0)))
    for name, level, size in (
        ("black", 0, 40),
        ("dot", 200, 1),
        ("grey", 90, 40),
        ("white", 255, 40),
        ("again", 0, 40),
    ):
        frame = np.full((size, size, 3), level, np.uint8)
        samples.append(put(f"{name}.png", pixels=(frame, frame[..., 0] > 0)))
    assert [(pair.first.stem, pair.second.stem) for pair in check(Data(samples)).duplicates] == [("black", "again")]


def test_a_set_inside_another_and_conflicting_masks(put):
    frame, mask = draw_frame(0)
    outer = [put("a.png", "a_mask.png", pixels=(frame, mask)), put("b.png", "b_mask.png")]
    inner = [put("c.png", "c_mask.png", pixels=(frame, mask[::-1]))]
    for tests in ({"inner": inner, "outer": outer}, {"outer": outer, "inner": inner}):
        assert quick_check(Data(tests=tests))[0].startswith("inner lies inside outer")
        assert [pair.masks_differ for pair in check(Data(tests=tests)).duplicates] == [True]


def test_only_leaks_are_listed_without_bound(put):
    copies = [put(f"{index}.png", pixels=draw_frame(0, (48, 64))) for index in range(32)]
    pairs = check(Data(copies[:30], tests={"A": copies[30:]})).between_sets()
    assert len(pairs["training", "A"]) == 60
    assert len(pairs["training", "training"]) == sum(min(index, PAIRS_PER_FRAME) for index in range(30))


def test_shared_cases_and_videos_are_noted(put, film):
    frames = [frame for seed in range(3) for frame in film(seed, 20)]
    samples = [put(f"{index}.png", pixels=frame) for index, frame in enumerate(frames)]
    tests = samples[5::10]
    notes = check(Data([sample for sample in samples if sample not in tests], tests={"A": tests})).notes
    assert notes == ["A: 6 of 6 frames lie between training frames of the same video, by their numbers."]
    notes = quick_check(Data([put("a.png", group="case")], [put("b.png", group="case")]))
    assert "'case' has frames in training and validation" in notes[0]


def test_faults_are_named_and_stop_training(put, tmp_path, capsys):
    good, cut, hollow, resized, swapped = (put(f"images/{n}.png", f"masks/{n}.png") for n in "abcde")
    cut.image.write_bytes(cut.image.read_bytes()[:200])
    hollow.mask.write_bytes(b"")
    put(None, "masks/d.png", shape=(20, 30))
    swapped.mask.write_bytes(swapped.image.read_bytes())
    faults = {cut.image: "truncated", hollow.mask: "empty", resized.mask: "30x20", swapped.mask: "photograph"}
    with pytest.raises(InputError) as error:
        quick_check(find_data(tmp_path))
    lone = put("images/f.png")
    status, text = run(capsys, tmp_path)
    assert status == 1 and f"{lone.image} has no mask" in text and "Problems that stop training: 5." in text
    for message in (str(error.value), text):
        assert str(good.image) not in message
        for path, cause in faults.items():
            assert any(str(path) in line and cause in line for line in message.splitlines())


def test_data_with_no_readable_frame(put, tmp_path, capsys):
    put("images/a.png")
    assert run(capsys, tmp_path)[0] == 1
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks" / "a.png").write_text("not a picture")
    (tmp_path / "images" / "a.png").write_text("not a picture")
    status, text = run(capsys, tmp_path)
    assert status == 1 and "Problems that stop training: 2." in text


def test_odd_masks_are_reported_without_stopping(put, tmp_path, capsys):
    mask = draw_frame(0, (48, 64))[1].astype(np.uint8)
    stored = {
        "plain.png": mask * 255,
        "empty.png": mask * 0,
        "full.png": mask * 0 + 255,
        "labels.png": mask,
        "deep.png": mask * np.uint16(65535),
        "red.png": np.dstack([mask * 0, mask * 0, mask * 255]),
        "alpha.png": np.dstack([mask * 0] * 3 + [mask * 255]),
        "soft.png": cv2.blur(mask * 255, (3, 3)),
        "noisy.jpg": mask * 255,
    }
    (tmp_path / "masks").mkdir()
    for name, values in stored.items():
        put(f"images/{name}")
        cv2.imwrite(str(tmp_path / "masks" / name), values)
    status, text = run(capsys, tmp_path, "--json", tmp_path / "check.json")
    facts = json.loads((tmp_path / "check.json").read_text())["sets"]["training"]
    found = {"empty": facts["empty_masks"], "full": facts["full_masks"], **facts["unusual_masks"]}
    expected = {
        "empty": "empty.png",
        "full": "full.png",
        "the values 0, 1": "labels.png",
        "uint16 values": "deep.png",
        "colours": "red.png",
        "transparency": "alpha.png",
        "grey edges or levels": "soft.png",
        "JPEG noise": "noisy.jpg",
    }
    assert found == {kind: [str(tmp_path / "masks" / name)] for kind, name in expected.items()}
    assert status == 0 and all(name in text for name in expected.values())


@pytest.mark.parametrize("values", [[0, 0], [255, 255], [0, 255]])
def test_a_set_whose_masks_show_no_shape_is_refused(put, tmp_path, capsys, values):
    for index, value in enumerate(values):
        sample = put(f"set/images/{index}.png", f"set/masks/{index}.png")
        cv2.imwrite(str(sample.mask), np.full((48, 64), value, np.uint8))
    folder, cause = tmp_path / "set", "all 2 masks are empty or full"
    for command in (
        ["check", folder],
        ["score", folder / "masks", folder],
        ["score", folder / "masks", folder / "masks"],
    ):
        assert main(list(map(str, command))) == 1
        assert cause in "".join(capsys.readouterr())
    for data in (find_data(folder), Data(tests=find_test_sets(folder))):
        with pytest.raises(InputError, match=cause):
            quick_check(data)


def test_sets_that_are_declared_polyp_free_are_kept(put, tmp_path):
    frame, mask = draw_frame(0, (48, 64), polyp=False)
    put("TestDataset/A/images/a.png", "TestDataset/A/masks/a.png")
    put("TestDataset/A/images/b.png", "TestDataset/A/masks/b.png", pixels=(frame, mask))
    put("TestDataset/negativeOnly/images/a.png", "TestDataset/negativeOnly/masks/a.png", pixels=(frame, mask))
    clean = put("TestDataset/polyp_free/a.png")
    sets = find_test_sets(tmp_path, [clean.image.parent])
    assert len(sets) == 4 and check(Data(tests=sets)).problems == []


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(
    ("turns", "shape", "noted"),
    [
        *[((turn, 1), (48, 64), True) for turn in (2, 3, 4)],
        ((1, 3), (48, 64), True),
        ((6, 1), (48, 48), True),
        ((6, 8), (48, 64), True),
        ((3, 3), (48, 64), False),
    ],
)
def test_a_frame_and_mask_that_exif_turns_apart_are_noted(put, tmp_path, capsys, suffix, turns, shape, noted):
    sample = put(f"images/a.{suffix}", "masks/a.png", shape=shape)
    for path, turn in zip((sample.image, sample.mask), turns, strict=True):
        exif = Image.Exif()
        exif[274] = turn
        Image.fromarray(cv2.imread(str(path))).save(path, exif=exif)
    status, text = run(capsys, tmp_path)
    assert status == 0 and (f"{sample.image} has EXIF orientation {turns[0]}, but" in text) == noted


def test_earlier_findings_are_replaced_only_on_request(put, tmp_path, capsys):
    put("images/a.png", "masks/a.png")
    options = [tmp_path, "--json", tmp_path / "check.json"]
    texts = [run(capsys, *options, *more)[1] for more in ([], [], ["--overwrite"])]
    assert ["is an earlier result" in text for text in texts] == [False, True, False]


def test_names_stay_text_and_inputs_stay_whole(put, tmp_path, capsys):
    sample = put("images/\x1b[2J\nx.png")
    put("images/a.png", "masks/a.png")
    assert "\\x1b[2J\\nx.png" in run(capsys, tmp_path)[1]
    datalist = tmp_path / "list.json"
    datalist.write_text(content := '[{"image": "images/a.png"}]')
    for output in (datalist, sample.image):
        status, text = run(capsys, datalist, "--json", output, "--overwrite")
        assert status == 1 and "lies where a result would go" in text
    assert datalist.read_text() == content
