import numpy as np
import pytest

from paan_monai.imaging.source import Frame
from paan_monai.metrics.video import Label, Seen, compare_frame, name_polyps
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.polyps import find_polyps

LEFT, RIGHT = Box(0, 0, 20, 20), Box(60, 0, 80, 20)


@pytest.mark.parametrize(
    ("boxes", "names"),
    [
        ({0: [LEFT], 1: [RIGHT]}, "1 1"),  # the scope jumps
        ({0: [LEFT], 11: [LEFT], 23: [LEFT]}, "1 1 2"),  # out of view for 1 s, and then for 1.1 s
        ({0: [LEFT], 1: [RIGHT, LEFT], 2: [RIGHT]}, "1 21 2"),
        ({0: [LEFT], 1: [Box(0, 0, 8, 20), Box(12, 0, 20, 20)], 2: [LEFT]}, "1 11 1"),  # a snare lies across it
    ],
)
def test_labels_without_names_are_joined_into_polyps(boxes, names):
    frames = [Seen(index, index / 10, 0.1, [], [Label(box) for box in own], 0) for index, own in boxes.items()]
    assert " ".join("".join(own).replace("#", "") for own in name_polyps(frames)) == names


@pytest.mark.parametrize(
    ("mark", "on"),
    [(Box(5, 5, 7, 7), [0]), (Box(15, 0, 35, 20), [0]), (Box(16, 0, 36, 20), []), (Box(0, 0, 200, 200), [])],
)
@pytest.mark.parametrize("boxed", [False, True])
def test_a_mark_is_on_a_polyp_if_a_quarter_of_it_is(mark, on, boxed):
    mask, truth = np.zeros((2, 200, 200), bool)
    mark.crop(mask)[:] = LEFT.crop(truth)[:] = truth[150, 150] = True  # with a speck, which is no polyp
    polyps = find_polyps(mask, lambda points: np.ones(len(points)))
    seen = compare_frame(Frame(0, 0, 1, mask), mask, polyps, [Label(LEFT)] if boxed else truth)
    assert seen.labels == [Label(LEFT)] and [each.on for each in seen.marks] == [on]
    assert (seen.marks[0].hits, seen.pixels) == ((0, 0) if boxed else ((mask & truth).sum(), 401))
