import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from paan_monai.errors import InputError
from paan_monai.imaging.clips import is_clip, open_clip
from paan_monai.imaging.discovery import find_files
from paan_monai.imaging.formats import VIDEO_SUFFIXES
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.video_writer import write_video
from tests.imaging.makers import cut, error, make_video, picture, pictures

FRAMES = pictures(40)
FORMATS = {
    "h264.mp4": {"muxer": {"movflags": "faststart"}},
    "fragments.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}, "options": {"g": "10"}},
    "h264.MOV": {"muxer": {"movflags": "faststart"}},
    "h264.mkv": {},
    "h264.avi": {},
    "h264.ts": {},
    "h264.m2ts": {},
    "ten bits.mkv": {"layout": "yuv420p10le"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "layout": "yuvj420p"},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "wmv2.wmv": {"codec": "wmv2"},
}


def until_error(path):
    frames = []
    with pytest.raises(InputError, match=f"{path.name}.*truncated or damaged"):
        for frame in open_clip(path):
            frames.append(frame)
    return frames


def copied(path, target):
    clip = open_clip(path)
    with write_video(target, clip) as video:
        for frame in clip:
            video.write(frame.rgb, frame.time, frame.duration)
    return target


@pytest.mark.parametrize("name", FORMATS)
def test_containers_give_every_frame_on_time(tmp_path, name):
    path = make_video(tmp_path / name, FRAMES, **FORMATS[name])
    clip = open_clip(path)
    frames = list(clip)
    assert is_clip(path)
    assert (clip.shape, clip.pixel_aspect) == ((96, 128), 1)
    assert clip.rate == pytest.approx(25, rel=0.03)
    assert [frame.index for frame in frames] == list(range(40))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(40) / 25)
    assert max(error(frame.rgb, rgb) for frame, rgb in zip(frames, FRAMES, strict=True)) < 3


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[(name, "mpeg2video") for name in ("a.vob", "a.mxf", "a.m2v", "a.m2t")],
        *[(name, "libx264") for name in ("a.flv", "a.f4v", "a.h264", "a.3gp")],
        *[("a.asf", "wmv2"), ("a.flv", "flv"), ("a.hevc", "libx265"), ("a.h265", "libx265"), ("a.ogv", "libvpx")],
    ],
)
def test_recorders_formats_are_found_in_a_folder_and_read(tmp_path, name, codec):
    make_video(tmp_path / name, FRAMES[:12], codec)
    (path,) = find_files(tmp_path, VIDEO_SUFFIXES)
    frames = list(open_clip(path))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25)
    assert error(np.stack([frame.rgb for frame in frames]), np.stack(FRAMES[:12])) < 3


def test_dv(tmp_path):
    make_video(tmp_path / "a.dv", frames := pictures(2, (576, 720)), "dvvideo")
    (path,) = find_files(tmp_path, VIDEO_SUFFIXES)
    assert error(np.stack([frame.rgb for frame in open_clip(path)]), np.stack(frames)) < 3


@pytest.mark.parametrize(("name", "codec"), [("a.flv", "libx264"), ("a.mxf", "mpeg2video"), ("a.vob", "mpeg2video")])
def test_recorders_formats_that_break_off(tmp_path, name, codec):
    assert until_error(cut(make_video(tmp_path / name, pictures(12, (288, 384)), codec), 0.7))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("share", [0.62, 0.75, 0.87])
def test_a_video_that_breaks_off_gives_only_whole_frames_and_says_so(tmp_path, name, share):
    path = make_video(tmp_path / name, FRAMES, **FORMATS[name])
    whole = {round(frame.time, 3): frame.rgb for frame in open_clip(path)}
    frames = until_error(cut(path, share))
    assert frames
    assert all(np.array_equal(frame.rgb, whole[round(frame.time, 3)]) for frame in frames)


@pytest.mark.parametrize("name", ["h264.mp4", "h264.ts", "mpeg2.mpg"])
def test_frames_after_a_damaged_stretch_are_kept(tmp_path, name):
    recipe = FORMATS[name] | {"options": {"g": "10", "bf": "2"}}
    path = make_video(tmp_path / name, pictures(40, (192, 256)), **recipe)
    whole = {round(frame.time, 3): frame.rgb for frame in open_clip(path)}
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 1200] = bytes(1200)
    path.write_bytes(content)
    frames = until_error(path)
    assert 15 < len(frames) < 40
    assert frames[-1].time == pytest.approx(39 / 25)
    assert all(np.array_equal(frame.rgb, whole[round(frame.time, 3)]) for frame in frames)


def test_a_capture_that_starts_between_key_frames_is_not_damaged(tmp_path):
    path = make_video(tmp_path / "a.ts", FRAMES, options={"g": "10", "sc_threshold": "0"})
    content = path.read_bytes()
    path.write_bytes(content[len(content) // 188 // 8 * 188 :])
    frames = list(open_clip(path))
    assert (len(frames), frames[0].time) == (30, 0)


def test_time_rises_where_the_clock_starts_again(tmp_path):
    path = make_video(tmp_path / "a.mpg", FRAMES[:10], "mpeg2video")
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.time for frame in open_clip(path)] == pytest.approx(np.arange(20) / 25)


def test_a_change_of_size_is_scaled_to_the_first(tmp_path):
    parts = [make_video(tmp_path / "a.mpg", pictures(5, shape)).read_bytes() for shape in ((96, 128), (192, 256))]
    (tmp_path / "a.mpg").write_bytes(b"".join(parts))
    assert [frame.rgb.shape for frame in open_clip(tmp_path / "a.mpg")] == [(96, 128, 3)] * 10


def test_an_mp4_without_its_index_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.mp4.*breaks off"):
        open_clip(cut(make_video(tmp_path / "a.mp4", FRAMES)))


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_titles_that_are_not_utf8_change_nothing(tmp_path, name):
    def add_titles(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "Saal-1"

    path = make_video(tmp_path / name, FRAMES[:3], setup=add_titles)
    clean, content = [frame.rgb for frame in open_clip(path)], path.read_bytes()
    assert content.count(b"Saal-1") == 2
    path.write_bytes(content.replace(b"Saal-1", "Säle-1".encode("latin-1")))
    assert np.array_equal([frame.rgb for frame in open_clip(path)], clean)


def test_sound_alone_is_refused(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), format="fltp", layout="mono")
        silence.sample_rate = 8000
        container.mux([*stream.encode(silence), *stream.encode(None)])
    with pytest.raises(InputError, match="no video"):
        open_clip(tmp_path / "a.mp4")


def test_a_video_is_no_still(tmp_path):
    with pytest.raises(InputError, match="many frames"):
        read_frame(make_video(tmp_path / "a.mp4", FRAMES[:2]))


def test_variable_frame_rate_reaches_the_output(tmp_path):
    times = [500, 540, 560, 700, 733, 1500, 1510, 1550]
    path = make_video(tmp_path / "a.mkv", FRAMES[:8], times=times)
    with av.open(str(copied(path, tmp_path / "out.mp4"))) as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx((np.array(times) - 500) / 1000)
        assert container.duration / av.time_base == pytest.approx(1.09, abs=0.002)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_pixel_shape_reach_the_output(tmp_path, degrees, mirrored):
    def setup(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(16, 15)

    path = make_video(tmp_path / "a.mp4", FRAMES[:3], setup=setup)
    expected = np.rot90(FRAMES[0], degrees // 90)[:, :: -1 if mirrored else 1]
    assert open_clip(path).shape == expected.shape[:2]
    with av.open(str(copied(path, tmp_path / "out.mp4"))) as container:
        frame = next(container.decode(video=0))
        assert frame.rotation == 0
        assert container.streams.video[0].sample_aspect_ratio == Fraction(16, 15) ** (-1 if degrees % 180 else 1)
        assert error(frame.to_ndarray(format="rgb24"), expected) < 5


def woven_fields(left=0):
    fields = [np.full((96, 128, 3), 30, np.uint8) for _ in range(12)]
    for step, field in enumerate(fields):
        field[:, left + 8 * step : left + 8 * step + 24] = 220
    return [np.where(np.arange(96)[:, None, None] % 2, fields[n + 1], fields[n]) for n in range(0, 12, 2)]


@pytest.mark.parametrize("left", [0, 64])
@pytest.mark.parametrize("layout", ["bgr24", "bgra"])
def test_uncompressed_avi_is_deinterlaced_whichever_way_up(tmp_path, left, layout):
    woven = woven_fields(left)[:3]
    for frame in woven:
        frame[:8] = 120
    down = make_video(tmp_path / "down.avi", woven, "rawvideo", layout=layout)
    up = make_video(tmp_path / "up.avi", [frame[::-1].copy() for frame in woven], "rawvideo", layout=layout)
    # In the bitmap header, a positive height means that the last row comes first.
    up.write_bytes(up.read_bytes().replace(struct.pack("<3i", 40, 128, -96), struct.pack("<3i", 40, 128, 96)))
    for first, second, combed in zip(open_clip(down), open_clip(up), woven, strict=True):
        assert np.array_equal(first.rgb, second.rgb)
        assert error(first.rgb[::2], first.rgb[1::2]) < error(combed[::2], combed[1::2]) / 5


@pytest.mark.parametrize(("codec", "name"), [("mpeg2video", "a.mpg"), ("libx264", "a.mp4"), ("libx264", "a.avi")])
@pytest.mark.parametrize("marked", [True, False])
def test_interlaced_video_loses_its_combing(tmp_path, codec, name, marked):
    woven = woven_fields()
    path = make_video(tmp_path / name, woven, codec, options={"flags": "+ildct+ilme"} if marked else {})
    frames = list(open_clip(path))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 25)
    for frame, combed in zip(frames, woven, strict=True):
        assert error(frame.rgb[::2], frame.rgb[1::2]) < error(combed[::2], combed[1::2]) / 5


def test_progressive_video_is_left_alone(tmp_path):
    noise = list(np.random.default_rng(0).integers(0, 256, (4, 96, 128, 3), np.uint8))
    path = make_video(tmp_path / "a.mkv", noise, "ffv1", layout="bgr0")
    assert np.array_equal([frame.rgb for frame in open_clip(path)], noise)


@pytest.mark.parametrize(("matrix", "full"), [("ITU709", False), ("ITU601", True)])
def test_colour_tags_are_honoured(tmp_path, matrix, full):
    colour = np.full((64, 64, 3), (220, 60, 40), np.uint8)
    frame = av.VideoFrame.from_ndarray(colour, format="rgb24")
    frame = frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range="JPEG" if full else "MPEG")
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=64)
        stream.codec_context.colorspace, stream.codec_context.color_range = frame.colorspace, frame.color_range
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert error(next(iter(open_clip(tmp_path / "a.mp4"))).rgb, colour) < 2.5


def test_writer_takes_odd_and_changing_sizes(tmp_path):
    clip = open_clip(make_video(tmp_path / "a.mp4", FRAMES[:2]))
    with write_video(tmp_path / "out: 100%.mp4", clip) as video:
        video.write(picture(0, (95, 127))[:, ::-1], 0, 0.04)
        video.write(picture(0, (190, 127)), 0.04, 0.04)
    capture = cv2.VideoCapture(str(tmp_path / "out: 100%.mp4"))
    first, second = capture.read()[1], capture.read()[1]
    assert first.shape == second.shape == (96, 128, 3)
    assert error(first[:95, :127, ::-1], picture(0, (95, 127))[:, ::-1]) < 4
    assert second[:, :24].mean() < 8 < second[:, 40:88].mean()


def test_writer_leaves_nothing_unless_it_finishes(tmp_path):
    clip = open_clip(make_video(tmp_path / "a.mp4", FRAMES[:2]))
    with write_video(tmp_path / "empty.mp4", clip):
        pass
    with pytest.raises(KeyboardInterrupt), write_video(tmp_path / "out.mp4", clip) as video:
        for number, rgb in enumerate(FRAMES):
            video.write(rgb, number / 25, 0.04)
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


def test_real_video_keeps_one_field_and_loses_its_unmarked_combing(real_data):
    def combing(rgb):
        return error(rgb[:-2], rgb[1:-1]) / error(rgb[:-2], rgb[2:])

    capture = cv2.VideoCapture(str(real_data / "video/colonoscopy.mp4"))
    pairs = [(frame.rgb, capture.read()[1][..., ::-1]) for frame in open_clip(real_data / "video/colonoscopy.mp4")]
    assert len(pairs) == 53
    assert max(error(ours[::2], stored[::2]) for ours, stored in pairs) < 2
    assert max(combing(ours) for ours, _ in pairs) < 1 < max(combing(stored) for _, stored in pairs)
