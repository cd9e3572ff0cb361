import bisect
from collections import defaultdict

import cv2
import numpy as np
import pytest

from paan_monai.data.check import check
from paan_monai.data.layouts import find_data, find_test_sets
from paan_monai.data.samples import Data
from paan_monai.data.splits import find_groups, fingerprint, split
from paan_monai.imaging.frames import read_frame

# The first frame of each CVC-ClinicDB video; model-labelled, and checked against a contact sheet.
VIDEOS = [1, 26, 51, 68, 79, 104, 127, 152, 178, 200, 206, 228, 253, 278, 298, 318, 343, 364, 384, 409, 429, 448, 467]
VIDEOS += [479, 504, 529, 547, 572, 592]


@pytest.fixture(scope="module")
def data(real_data):
    data = find_data(real_data / "polyp", [real_data / "polyp-free" / "train"])
    data.tests |= find_test_sets(real_data / "other-clinic", [real_data / "polyp-free" / "test"])
    return data


@pytest.fixture(scope="module")
def findings(data):
    return check(data)


def source(path):
    """The video that a frame is from, or else its data set."""
    if path.parent.name.startswith("seq"):
        return path.parent.name.replace("seq11", "seq1")  # two cuts from one video
    if "CVC-ColonDB" in path.parts:
        return "CVC-ColonDB"
    return bisect.bisect(VIDEOS, int(path.stem)) if path.stem.isdigit() else path.stem[0]


def test_the_known_duplicates_of_the_standard_split(findings):
    assert findings.problems == []
    assert len({found.frame.pixels for found in findings.sets["CVC-ColonDB"]}) == 346
    crossing = {
        overlap.second_set: overlap.near_duplicates for overlap in findings.overlaps() if overlap[0] != overlap[1]
    }
    assert crossing == {"CVC-ClinicDB": 14, "Kvasir": 2}
    assert all(source(pair.first) == source(pair.second) for pair in findings.duplicates)


def test_videos_stay_whole_without_one_giant_group(findings):
    frames = findings.sets["training"]
    groups = find_groups(frames)
    homes = defaultdict(set)
    for number, group in enumerate(groups):
        for index in group:
            homes[source(frames[index].sample.image)].add(number)
    assert sum(len(homes[video + 1]) == 1 for video in range(len(VIDEOS))) == 28
    assert len(homes["seq1"]) == 1 and len(homes["c"]) > 880
    assert max(map(len, groups)) < 100


def test_the_default_split_never_changes(data):
    training, validation = split(data.training)
    sources = [source(sample.image) for sample in validation]
    assert (sources.count("c"), sum(isinstance(name, int) for name in sources), len(sources)) == (83, 62, 175)
    assert fingerprint(training=training, validation=validation) == "eb2be699a35444f6"


def test_leaks_planted_in_real_frames(data, put):
    originals = data.training[::30]
    planted = []
    for index, sample in enumerate(originals):
        frame = np.rot90(read_frame(sample.image)[:, :: (-1) ** (index // 4)], index % 4)
        frame = cv2.resize(frame, [(352, 352), (128, 96), (900, 700)][index % 3])
        frame = cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], cv2.IMREAD_COLOR)
        planted.append(put(f"{index}.jpg", pixels=(frame, frame[..., 0] > 0)))
    pairs = check(Data(originals, tests={"planted": planted})).between_sets()["training", "planted"]
    found = {(pair.first, pair.second) for pair in pairs}
    assert found >= {(a.image, b.image) for a, b in zip(originals, planted, strict=True)}
    assert all(source(first) == source(originals[int(second.stem)].image) for first, second in found)


def test_colondb_as_distributed(real_data):
    findings = check(find_data(real_data / "original-tiff"))
    assert findings.problems == []
    assert [found.sample.mask.name for found in findings.sets["training"]] == ["p1.tiff", "p77.tiff"]
