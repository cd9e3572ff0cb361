import numpy as np
import pytest

from paan_monai.segmentation.events import MAX_TRACKS, Tracker
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.polyps import Polyp


def polyp(x=100, y=100, width=60, height=60, confidence=0.9):
    return Polyp(Box(x, y, x + width, y + height), np.zeros((1, 2), np.int32), width * height, width, confidence)


def events(frames, rate=25, floor=0):
    tracker, found = Tracker(floor), []
    for index, polyps in enumerate(frames):
        tracker.add(polyps, index, index / rate, 1 / rate, f"picture {index}")
        found += tracker.take_events()
    return sorted(found + tracker.take_events(final=True), key=lambda track: track.event)


def spans(pattern, rate=25):
    frames = [[polyp()] if mark == "#" else [] for mark in pattern]
    return [(event.first_frame, event.last_frame, event.frames) for event in events(frames, rate)]


@pytest.mark.parametrize("rate", [1, 5, 25, 60])
def test_flickers_make_no_event_however_long_they_go_on(rate):
    assert spans("#...." * 100, rate) == []


@pytest.mark.parametrize(("rate", "frames"), [(1, 2), (10, 4), (25, 9), (50, 17)])
def test_the_shortest_event_is_set_in_time(rate, frames):
    """0.3 s of certainty is a third of a second at 0.9."""
    assert spans("." + "#" * (frames - 1), rate) == []
    assert spans("." + "#" * frames, rate) == [(1, frames, frames)]


@pytest.mark.parametrize("floor", [0, 0.6, 0.996])
@pytest.mark.parametrize(("share", "frame"), [(1, 7), (0.4, 18), (0.11, 68)])
def test_a_doubtful_polyp_takes_longer_by_its_distance_from_the_floor(floor, share, frame):
    (event,) = events([[polyp(confidence=floor + share * (1 - floor))]] * 100, floor=floor)
    assert (event.first_time, event.raised_time) == (0, frame / 25)


def test_a_floor_of_one_still_gives_events():
    assert len(events([[polyp(confidence=1.0)]] * 8, floor=1)) == 1


def test_a_polyp_seen_in_every_other_frame_is_an_event():
    assert spans("#." * 12) == [(0, 22, 12)]


def test_a_gap_of_a_second_is_bridged_and_a_longer_one_is_not():
    assert spans("#" * 9 + "." * 25 + "#" * 9) == [(0, 42, 18)]
    assert spans("#" * 9 + "." * 26 + "#" * 9) == [(0, 8, 9), (35, 43, 9)]


def test_an_event_starts_with_a_flicker_only_if_it_came_just_before():
    assert spans("#.." + "#" * 9) == [(0, 11, 10)]
    assert spans("#" + "." * 10 + "#" * 9) == [(11, 19, 9)]


def test_two_polyps_that_move_together_stay_apart():
    frames = [[polyp(20 * step, 100), polyp(20 * step, 190)][:: 1 if step % 2 else -1] for step in range(30)]
    assert sorted((event.box.top, event.frames) for event in events(frames)) == [(100, 30), (190, 30)]


def test_a_polyp_elsewhere_is_another_event():
    assert [event.first_frame for event in events([[polyp()]] * 9 + [[polyp(600)]] * 9)] == [0, 9]


def test_a_polyp_that_moved_while_unseen_is_the_same_event():
    assert len(events([[polyp()]] * 9 + [[]] * 15 + [[polyp(260)]] * 9)) == 1


def test_a_polyp_that_comes_apart_is_one_event():
    pieces = [polyp(width=25), polyp(135, width=25)]
    assert [event.frames for event in events([[polyp()]] * 4 + [pieces] * 10 + [[polyp()]] * 4)] == [18]


def test_the_best_frame_is_both_sure_and_clear():
    tracker = Tracker(0)
    for index, (confidence, clear) in enumerate([(1.0, 0.2), (0.9, 0.8), (0.5, 1.0), (0.99, 0.5)]):
        tracker.add([polyp(confidence=confidence)], index, index / 5, 1 / 5, f"picture {index}", [clear])
    (event,) = tracker.events
    assert event.best[:4] == (1, 0.2, polyp(), "picture 1")


def test_frames_keep_their_numbers_where_a_damaged_clip_skips_some():
    tracker = Tracker(0)
    for frame in (*range(7, 16), 20):
        tracker.add([polyp()], frame, frame / 25, 1 / 25)
    assert [(e.first_frame, e.last_frame, e.frames) for e in tracker.take_events(final=True)] == [(7, 20, 10)]


def test_specks_neither_pile_up_nor_break_an_event():
    rng, tracker = np.random.default_rng(0), Tracker(0)
    for index in range(50):
        specks = [polyp(x, y, 2, 2, 0.6) for x, y in rng.integers(300, 4000, (200, 2)).tolist()]
        tracks = tracker.add([polyp(), *specks], index, index / 25, 1 / 25)
        assert tracks[0].number == 1 and tracks.count(None) == 201 - MAX_TRACKS
    assert [event.frames for event in tracker.take_events(final=True)] == [50]
