"""Frames from videos, and polygons for CVAT, neither of which needs MONAI Label."""

from contextlib import closing

import cv2
import numpy as np
import pytest
from skimage.draw import polygon2mask

from paan_monai.apps.label.shapes import polygon
from paan_monai.apps.label.videos import Videos, group_of
from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.segmentation.polyps import find_polyps
from tests.apps.hosts import until
from tests.imaging.makers import make_dicom, make_video


def second_of(seed, sharp):
    """One view for 25 frames, all of them blurred but the one numbered ``sharp``."""
    frame = draw_frame(seed)[0]
    return [frame if number == sharp else cv2.GaussianBlur(frame, (0, 0), 5) for number in range(25)]


def take(folder):
    with closing(Videos(folder)) as videos:
        videos.start(path for path in folder.iterdir() if path.is_file())
        until(lambda: not videos.busy)
    return videos.notes


def test_a_video_gives_its_sharp_and_distinct_frames_once(tmp_path):
    black = [np.zeros((144, 176, 3), np.uint8)] * 25
    frames = second_of(1, 3) + second_of(2, None) + black + second_of(1, 7) + second_of(3, 9)
    make_video(tmp_path / "case.mp4", frames)
    assert take(tmp_path) == {}
    first, last = sorted((tmp_path / "case.mp4.frames").glob("*.png"))
    assert (first.name, last.name) == ("000003.png", "000109.png")
    assert np.abs(read_frame(last) - frames[109].astype(int)).mean() < 4
    first.unlink()
    take(tmp_path)
    assert not first.exists()


def test_a_video_that_has_grown_gives_more_and_replaces_none(tmp_path):
    make_video(tmp_path / "case.mkv", second_of(1, 3))
    take(tmp_path)
    before = (tmp_path / "case.mkv.frames" / "000003.png").read_bytes()
    make_video(tmp_path / "case.mkv", second_of(2, 3) + second_of(3, 4))
    take(tmp_path)
    assert (tmp_path / "case.mkv.frames" / "000003.png").read_bytes() == before
    assert (tmp_path / "case.mkv.frames" / "000029.png").exists()


def test_other_clips_count_and_one_that_gives_nothing_is_named(tmp_path):
    make_dicom(tmp_path / "clip.dcm", second_of(1, 3)[:8])
    make_dicom(tmp_path / "still.dcm", second_of(1, 0)[:1])
    make_video(tmp_path / "dark.mp4", [np.zeros((144, 176, 3), np.uint8)] * 5)
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "dark.mp4").read_bytes()[:200])
    notes = take(tmp_path)
    assert [path.relative_to(tmp_path).parts for path in tmp_path.rglob("*.png")] == [("clip.dcm.frames", "000003.png")]
    assert notes.keys() == {"dark.mp4", "cut.mp4"}
    assert "shows tissue" in notes["dark.mp4"] and "damaged" in notes["cut.mp4"]


def test_a_videos_frames_are_one_group_with_the_rest_of_its_subfolder():
    ids = ["a", "a.mp4.frames/000001", "patient/a.mp4.frames/000001", "patient/b", "site/patient/b"]
    assert list(map(group_of, ids)) == [None, "a.mp4.frames", "patient", "patient", "site/patient"]


def outlined(mask):
    """The largest region's polygon, and its IoU with the region when scikit-image fills it."""
    polyp = find_polyps(mask, lambda points: np.ones(len(points)))[0]
    corners = np.array(polygon(polyp))
    drawn, whole = (polygon2mask(mask.shape, each[:, ::-1]) for each in (corners, polyp.outline))
    return corners, (drawn & whole).sum() / (drawn | whole).sum()


@pytest.mark.parametrize("shape", [(144, 176), (576, 720), (1080, 1350)])
def test_a_polygon_has_few_corners_and_nearly_the_same_pixels(shape):
    corners, overlap = outlined(draw_frame(5, shape)[1])
    assert len(corners) <= 50
    assert overlap >= 0.98


def test_polygons_of_real_masks(real_data):
    masks = sorted((real_data / "other-clinic" / "PolypGen-C6" / "masks").iterdir())[::4]
    found = [outlined(mask) for mask in map(read_mask, masks) if mask.any()]
    assert min(overlap for _, overlap in found) >= 0.98
    assert np.median([len(corners) for corners, _ in found]) <= 40


def test_a_line_of_pixels_is_still_a_polygon():
    (line,) = find_polyps(np.pad(np.ones((1, 9), bool), 2), lambda points: np.ones(1))
    assert polygon(line) == [[2, 2], [11, 2], [11, 3], [2, 3]]
