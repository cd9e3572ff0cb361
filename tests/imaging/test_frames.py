import subprocess
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from paan_monai.errors import InputError
from paan_monai.imaging.clips import is_clip, open_clip
from paan_monai.imaging.frames import as_frame, read_frame, read_shape
from paan_monai.imaging.pictures import draw_outline, write_picture
from tests.imaging.makers import blob, cut, encoded, error, picture, pictures

RGB = picture()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("фото 1.2 息肉.PNG", {}),
        ("a.bmp", {}),
        ("a.webp", {"lossless": True}),
        ("a.tif", {}),
        ("a.TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_lossless_formats_give_the_same_pixels(tmp_path, name, options):
    Image.fromarray(RGB).save(tmp_path / name, **options)
    frame = read_frame(tmp_path / name)
    assert np.array_equal(frame, RGB)
    assert frame.flags.c_contiguous and frame.flags.writeable
    assert read_shape(tmp_path / name) == RGB.shape[:2]
    assert not is_clip(tmp_path / name)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[(mode, ".png") for mode in ("L", "LA", "P", "RGBA", "1")],
        *[(mode, ".tif") for mode in ("CMYK", "P", "RGBA")],
        *[(mode, ".jpg") for mode in ("CMYK", "L", "RGB")],
        ("P", ".gif"),
        ("RGBA", ".webp"),
    ],
)
def test_colour_modes_become_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / f"a{suffix}")
    assert error(read_frame(tmp_path / f"a{suffix}"), np.array(image.convert("RGB"))) < 3


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
@pytest.mark.parametrize("grey", [False, True])
def test_sixteen_bit_files_keep_their_brightness(tmp_path, suffix, white, grey):
    rgb = np.repeat(RGB[..., :1], 3, axis=2) if grey else RGB
    deep = np.rint(rgb * (white / 255)).astype(np.uint16)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), deep[..., 0] if grey else deep[..., ::-1])
    assert np.array_equal(read_frame(tmp_path / f"a{suffix}"), rgb)


@pytest.mark.parametrize(
    ("array", "options"),
    [
        ((RGB / 255).astype(np.float32), {"photometric": "rgb"}),
        (RGB, {"photometric": "minisblack", "planarconfig": "contig"}),
        (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (RGB.transpose(2, 0, 1) / 255, {"photometric": "rgb", "planarconfig": "separate"}),
        (RGB.transpose(2, 0, 1).astype(np.uint16) * 257, {"photometric": "rgb", "planarconfig": "separate"}),
        (RGB, {"bigtiff": True, "tile": (32, 32)}),
    ],
)
def test_tiffs_from_scientific_tools(tmp_path, array, options):
    tifffile.imwrite(tmp_path / "a.tif", array, **options)
    assert np.array_equal(read_frame(tmp_path / "a.tif"), RGB)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, turn):
    image = Image.fromarray(RGB)
    image.getexif()[274] = turn
    image.save(tmp_path / f"a{suffix}", exif=image.getexif())
    expected = np.array(ImageOps.exif_transpose(image))
    assert error(read_frame(tmp_path / f"a{suffix}"), expected) < 3
    assert read_shape(tmp_path / f"a{suffix}") == expected.shape[:2]


def as_shown(turn):
    image = Image.fromarray(RGB)
    image.getexif()[274] = turn
    return np.array(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("turn", range(1, 9))
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("u2", 257), (">u2", 257), ("f2", 1), ("f4", 1), ("f8", 1)])
def test_orientation_of_any_tiff(tmp_path, turn, planar, dtype, scale):
    samples = (RGB.astype(int) * scale).astype(dtype)
    options = {"photometric": "rgb", "planarconfig": 1 + planar, "extratags": [(274, "H", 1, turn)]}
    tifffile.imwrite(tmp_path / "a.tif", samples.transpose(2, 0, 1) if planar else samples, **options)
    assert np.array_equal(read_frame(tmp_path / "a.tif"), as_shown(turn))
    assert read_shape(tmp_path / "a.tif") == as_shown(turn).shape[:2]


@pytest.mark.parametrize("turn", range(1, 9))
@pytest.mark.parametrize("deep", [False, True])
def test_orientation_after_a_pngs_pixels(tmp_path, turn, deep):
    exif = Image.Exif()
    exif[274] = turn
    content = cv2.imencode(".png", RGB[..., ::-1] * np.uint16(257) if deep else RGB[..., ::-1])[1].tobytes()
    with (tmp_path / "a.png").open("wb") as file:
        file.write(content[:-12])
        PngImagePlugin.putchunk(file, b"eXIf", exif.tobytes()[6:])
        file.write(content[-12:])
    assert np.array_equal(read_frame(tmp_path / "a.png"), as_shown(turn))
    assert read_shape(tmp_path / "a.png") == as_shown(turn).shape[:2]


def test_content_counts_not_the_name(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded(RGB, "PNG"))
    assert np.array_equal(read_frame(tmp_path / "a.jpg"), RGB)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"<html>Not found</html>", "not an image"), (None, "cannot be opened")]
)
def test_what_is_no_image_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.png.*{cause}"):
        read_frame(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore:(Corrupt EXIF|Truncated File)")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".bmp", ".tif", ".gif"])
@pytest.mark.parametrize("share", [0.03, 0.5, 0.97])
def test_truncated_files_are_refused(tmp_path, suffix, share):
    Image.fromarray(RGB).save(tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match=rf"a\{suffix}.*truncated"):
        read_frame(cut(tmp_path / f"a{suffix}", share))


@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(9000)], ids=["closed early", "filled with zeros"])
def test_half_a_jpeg_is_not_passed_off_as_whole(tmp_path, ending):
    content = encoded(RGB)
    (tmp_path / "a.jpg").write_bytes(content[: len(content) * 2 // 3] + ending)
    with pytest.raises(InputError, match="truncated"):
        read_frame(tmp_path / "a.jpg")


def test_a_changed_byte_in_a_png_is_found(tmp_path):
    content = bytearray(encoded(RGB, "PNG", compress_level=0))
    content[5000] ^= 0x80
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_frame(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
def test_pages_and_animations_are_clips(tmp_path, suffix):
    frames, path = pictures(3), tmp_path / f"a{suffix}"
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, lossless=True, duration=100)
    assert is_clip(path)
    assert np.array_equal([frame.rgb for frame in open_clip(path)], frames)
    assert [frame.time for frame in open_clip(path)][2] == pytest.approx(0.08 if suffix == ".tif" else 0.2)
    with pytest.raises(InputError, match="many frames"):
        read_frame(path)


@pytest.mark.filterwarnings("ignore:(Corrupt EXIF|Truncated File)")
@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_tiff_stack_that_breaks_off_is_reported(tmp_path, share, dtype):
    tifffile.imwrite(tmp_path / "a.tif", np.stack(pictures(5)).astype(dtype))
    with pytest.raises(InputError, match="truncated"):
        list(open_clip(cut(tmp_path / "a.tif", share)))


def test_a_tiffs_thumbnail_is_no_frame(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(RGB)
        tiff.write(RGB[::4, ::4], subfiletype=1)
    assert np.array_equal(read_frame(tmp_path / "a.tif"), RGB)


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_a_tiff_stack_of_slices_is_refused(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((6, 20, 30), dtype))
    with pytest.raises(InputError, match="not an endoscopy image"):
        open_clip(tmp_path / "a.tif")


@pytest.mark.parametrize(
    "array",
    [RGB / 255, RGB.astype(np.float32), RGB.astype(np.int64), np.dstack([RGB, RGB[..., 0]]), Image.fromarray(RGB)],
)
def test_arrays_of_other_types_give_the_same_frame(array):
    assert np.array_equal(as_frame(array), RGB)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (RGB.transpose(2, 0, 1), "channels first"),
        (RGB[None], "one frame"),
        (RGB[:0], "no pixels"),
        ((RGB / 255 - 0.45) / 0.22, "normalised"),
        (RGB / 255 - 0.5, "normalised"),
        (RGB[..., 0].astype(np.int16) * 8 - 1000, "CT or MR"),
        (np.full((8, 8, 3), np.nan), "not colours"),
        (blob(), "bool"),
        (None, "NoneType"),
    ],
)
def test_arrays_that_are_no_frame_are_refused(array, cause):
    with pytest.raises(InputError, match=cause):
        as_frame(array)


def test_outline_follows_the_masks_edge(tmp_path):
    mask = blob()
    write_picture(tmp_path / "new" / "a.png", draw_outline(RGB, mask, (0, 0, 255)))
    drawn = np.array(Image.open(tmp_path / "new" / "a.png"))
    edge = mask & (cv2.erode(mask.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) == 0)
    assert np.array_equal((drawn != picture()).any(axis=2), edge)
    assert (drawn[edge] == (0, 0, 255)).all()


def test_reading_pictures_loads_no_heavy_library(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    code = (
        "import sys; from paan_monai.imaging import clips, discovery, frames, masks, video_writer, volumes;"
        "frames.read_frame(sys.argv[1]);"
        "print({'av', 'pydicom', 'nibabel', 'nrrd', 'tifffile', 'scipy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.png"], text=True).strip() == "set()"


def test_real_frames_match_another_decoder(real_data):
    for path in [*real_data.glob("original-tiff/[0-9]*"), *sorted(real_data.glob("polyp/*/*/images/*"))[::40]]:
        assert error(read_frame(path), np.array(Image.open(path).convert("RGB"))) == 0
