import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from paan_monai.errors import InputError
from paan_monai.imaging.masks import read_map, read_mask, to_mask, write_map, write_mask
from tests.imaging.makers import blob, picture

MASK = blob() | blob(centre=(100, 70), axes=(14, 12))
LABELS = (MASK * np.where(np.arange(128) < 45, 1, 2)).astype(np.uint8)  # two classes that touch
WHITE, BLACK = MASK * np.uint8(255), np.zeros(MASK.shape, np.uint8)
NOISE = np.random.default_rng(0).integers(0, 8, MASK.shape, np.uint8)


def painted(*colours):
    return np.array(colours, np.uint8)[LABELS]


def palette(colours, indices=LABELS, **info):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    image.info.update(info)
    return image


RED_GREEN = painted((0, 0, 0), (255, 0, 0), (0, 255, 0))
EXACT = {
    "0-255.png": WHITE,
    "0-255.bmp": WHITE,
    "0-255.gif": WHITE,
    "0-1.png": MASK.view(np.uint8),
    "0-1 rgb.png": painted((0, 0, 0), (1, 1, 1), (1, 1, 1)),
    "0-1 rgba.png": painted((0, 0, 0, 255), (1, 1, 1, 255), (1, 1, 1, 255)),
    "0-2.png": painted(0, 2, 2),
    "labels.png": LABELS,
    "instances.png": painted(0, 3, 47),
    "16-bit instances.png": np.array([0, 1001, 1002], np.uint16)[LABELS],
    "float labels.tif": LABELS.astype(np.float32),
    "jet.png": painted((0, 0, 127), (127, 0, 0), (127, 0, 0)),
    "viridis classes.png": painted((68, 1, 84), (59, 82, 139), (253, 231, 36)),
    "1-bit.png": MASK,
    "1-bit.tif": MASK,
    "palette.png": palette([(0, 0, 0), (128, 0, 0), (0, 128, 0)]),
    "palette white first.png": palette([(255, 255, 255), (0, 0, 0)], (~MASK).view(np.uint8)),
    "palette transparent.png": palette([(255, 255, 255), (0, 0, 0), (9, 9, 200)], transparency=0),
    "rgb.png": np.dstack([WHITE] * 3),
    "red and green.png": RED_GREEN,
    "blue.png": painted((0, 0, 0), (0, 0, 255), (0, 0, 255)),
    "viridis.png": painted((68, 1, 84, 255), (253, 231, 36, 255), (253, 231, 36, 255)),
    "opaque rgba.png": np.dstack([RED_GREEN, ~BLACK]),
    "colour and alpha.png": np.dstack([RED_GREEN, WHITE]),
    "translucent.png": np.dstack([RED_GREEN, WHITE // 3]),
    "alpha unused.png": np.dstack([RED_GREEN, BLACK]),
    "alpha on black.png": np.dstack([BLACK] * 3 + [WHITE]),
    "alpha on white.png": np.dstack([~BLACK] * 3 + [WHITE]),
    "alpha on a photograph.png": np.dstack([picture(), WHITE]),
    "grey and alpha.png": np.dstack([BLACK, WHITE]),
    "transparent margin.png": np.dstack([RED_GREEN, np.pad(~BLACK[3:-3, 3:-3], 3)]),
    "16-bit.png": MASK * np.uint16(65535),
    "16-bit 255.png": MASK * np.uint16(255),
    "16-bit 1.png": MASK * np.uint16(1),
    "float.tif": MASK.astype(np.float32),
}
ONLY_AS_MASKS = {
    "25 and 50.png": painted(0, 25, 50),
    "76 and 29.png": painted(0, 76, 29),
    "38 and 15.png": painted(0, 38, 15),
    "2 and 255.png": painted(0, 2, 255),
    "16-bit 10 and 1000.png": np.array([0, 10, 1000], np.uint16)[LABELS],
    "grey classes.png": painted(0, 76, 150),
    "0-128-255.png": painted(0, 128, 255),
    "video range.png": painted(16, 235, 235),
    "noisy.png": WHITE ^ NOISE,
    "noisy.jpg": WHITE ^ NOISE,
    "rgb.jpg": np.dstack([WHITE] * 3),
    "lossy.webp": WHITE,
    "16-bit 1000.png": MASK * np.uint16(1000),
}


def saved(folder, name, content, **options):
    (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(folder / name, **options)
    return folder / name


@pytest.mark.parametrize("name", EXACT | ONLY_AS_MASKS)
def test_every_way_of_saving_gives_the_same_mask(tmp_path, name):
    mask = read_mask(saved(tmp_path, name, (EXACT | ONLY_AS_MASKS)[name]))
    assert mask.dtype == bool
    assert np.array_equal(mask, MASK)


@pytest.mark.parametrize("name", [name for name in EXACT if name != "translucent.png"])
def test_a_mask_given_as_a_prediction_is_certain(tmp_path, name):
    assert np.array_equal(read_map(saved(tmp_path, name, EXACT[name])), WHITE)


@pytest.mark.parametrize("dtype", [np.int64, np.float64, np.int32, bool])
def test_arrays_saved_as_they_were(tmp_path, dtype):
    for options in ({}, {"photometric": "minisblack"}, {"compression": "zlib", "metadata": None}):
        tifffile.imwrite(tmp_path / "a.tif", MASK.astype(dtype), **options)
        assert np.array_equal(read_mask(tmp_path / "a.tif"), MASK)
        assert np.array_equal(read_map(tmp_path / "a.tif"), WHITE)


def test_a_white_is_zero_tiff_of_another_writer_is_read_as_shown(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ~MASK, photometric="miniswhite", software="a scanner", metadata=None)
    assert np.array_equal(read_mask(tmp_path / "a.tif"), MASK)


@pytest.mark.parametrize("classes", [(25, 50), (76, 29), (38, 15)])
def test_faint_classes_with_soft_edges(tmp_path, classes):
    mask = read_mask(saved(tmp_path, "a.png", cv2.blur(painted(0, *classes), (3, 3))))
    edge = cv2.morphologyEx(WHITE, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    assert np.array_equal(mask[~edge], MASK[~edge])


@pytest.mark.parametrize("colours", [(0, 255), (0, 1), (0, 25), (16, 235), ((0, 0, 0), (255, 0, 0))])
@pytest.mark.parametrize("centre", [(0, 0), (64, 96), (50, 40)])
def test_large_polyps_that_touch_the_border(tmp_path, colours, centre):
    mask = blob(centre=centre, axes=(80, 75))
    assert np.array_equal(read_mask(saved(tmp_path, "a.png", np.array(colours, np.uint8)[mask.view(np.uint8)])), mask)


@pytest.mark.parametrize("colours", [(255, 0), (200, 0), (200, 20), (1, 0), ((200, 180, 160), (0, 0, 0))])
@pytest.mark.parametrize(
    ("centre", "axes"), [((5, 5), (30, 22)), ((5, 5), (70, 60)), ((64, 0), (62, 50)), ((0, 48), (40, 62))]
)
def test_a_black_polyp_at_the_border_is_not_taken_for_the_ground(tmp_path, colours, centre, axes):
    with pytest.raises(InputError, match="inverted"):
        read_mask(saved(tmp_path, "a.png", np.array(colours, np.uint8)[blob(centre=centre, axes=axes).view(np.uint8)]))


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_polyp_that_leaves_one_corner_free(tmp_path, name):
    mask = blob(centre=(40, 30), axes=(100, 85))
    assert np.array_equal(read_mask(saved(tmp_path, name, mask * np.uint8(255), quality=95)), mask)


@pytest.mark.parametrize("value", [1, 255, 65535])
def test_sixteen_bit_colour(tmp_path, value):
    cv2.imwrite(str(tmp_path / "a.png"), (RED_GREEN > 0) * np.uint16(value))
    assert np.array_equal(read_mask(tmp_path / "a.png"), MASK)


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize("colours", [((255, 0, 0), (0, 255, 0)), ((255, 0, 0),) * 2, ((128, 0, 0), (0, 128, 0))])
def test_class_colours_survive_jpeg(tmp_path, quality, colours):
    mask = read_mask(saved(tmp_path, "a.jpg", painted((0, 0, 0), *colours), quality=quality))
    edge = cv2.morphologyEx(WHITE, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    assert np.array_equal(mask[~edge], MASK[~edge])
    assert (mask != MASK).sum() < 0.02 * MASK.sum()


@pytest.mark.parametrize("sigma", [0.5, 1.5, 4])
def test_soft_edges_are_cut_halfway(tmp_path, sigma):
    soft = cv2.GaussianBlur(WHITE, None, sigma)
    assert np.array_equal(read_mask(saved(tmp_path, "a.png", soft)), soft > 128)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("content", [BLACK, NOISE, NOISE * (NOISE > 5), np.dstack([NOISE, NOISE[::-1], BLACK])])
def test_an_empty_mask_stays_empty(tmp_path, name, content):
    assert not read_mask(saved(tmp_path, name, content, quality=95)).any()


def test_jpeg_noise_saved_again_as_png_stays_empty(tmp_path):
    decoded = np.array(Image.open(saved(tmp_path, "a.jpg", NOISE // 2 * (NOISE > 3), quality=90)))
    assert decoded.any()
    assert not read_mask(saved(tmp_path, "a.png", decoded)).any()


@pytest.mark.parametrize("value", [1, 255])
def test_full_masks_and_specks(value):
    specks = np.random.default_rng(1).random((300, 400)) < 0.03
    for mask in (np.ones((40, 50), bool), specks):
        assert np.array_equal(to_mask(mask * np.uint8(value), "mask"), mask)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=16)))
def test_any_small_mask_survives_a_round_trip(tmp_path_factory, mask):
    path = tmp_path_factory.getbasetemp() / "round trip.png"
    write_mask(path, mask)
    assert np.array_equal(np.array(Image.open(path)), mask * 255)
    assert np.array_equal(read_mask(path), mask)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", picture(), "photograph"),
        ("a.jpg", picture(), "photograph"),
        ("a.png", picture()[..., 1].copy(), "photograph"),
        ("a.png", np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8), "photograph"),
        ("a.png", ~WHITE, "inverted"),
        ("a.jpg", MASK.view(np.uint8), "JPEG"),
        ("a.jpg", blob(axes=(7, 6)).view(np.uint8), "JPEG"),
        ("a.jpg", painted(0, 76, 29), "JPEG"),
        ("a.png", painted(1, 2, 2), "no black background"),
        ("a.jpg", painted(1, 2, 2), "no black background"),
        ("a.png", painted((255, 255, 255), (255, 0, 0), (0, 255, 0)), "no black background"),
        ("a.jpg", painted((255, 255, 255), (255, 0, 0), (255, 0, 0)), "no black background"),
        ("a.png", palette([(255, 255, 255), (128, 0, 0), (0, 0, 255)]), "no black background"),
        ("a.png", painted((0, 215, 255), (255, 0, 204), (255, 0, 204)), "no black background"),
        ("a.png", painted(*[(0, 215, 255)] * 3), "one shade"),
        ("a.png", painted(0, 1, 255), "unclear"),
        ("a.png", BLACK + 100, "one shade"),
        ("a.tif", MASK * np.float32(9) - 4, "logits"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_mask(saved(tmp_path, name, content, quality=95))


def test_maps_keep_their_levels(tmp_path):
    probabilities = np.linspace(0, 1, 96 * 128, dtype=np.float32).reshape(96, 128)
    write_map(tmp_path / "a.png", probabilities)
    levels = read_map(tmp_path / "a.png")
    assert np.abs(levels / 255 - probabilities).max() <= 0.501 / 255
    assert np.array_equal(levels >= 128, probabilities >= 0.5)
    for name, content in {
        "16.png": levels * np.uint16(257),
        "f.tif": probabilities,
        "c.png": np.dstack([levels] * 3),
    }.items():
        assert np.array_equal(read_map(saved(tmp_path, name, content)), levels)


@pytest.mark.parametrize("peak", [0.004, 0.008, 0.1, 0.3])
def test_a_faint_map_that_we_write_does_not_become_a_mask(tmp_path, peak):
    write_map(tmp_path / "a.png", MASK * np.float32(peak))
    assert np.abs(read_map(tmp_path / "a.png") - MASK * peak * 255).max() < 1.1


@pytest.mark.parametrize("peak", [2, 3, 5, 30, 100])
@pytest.mark.parametrize("sigma", [1, 3, 10])
def test_a_faint_map_is_not_taken_for_labels(tmp_path, peak, sigma):
    soft = cv2.GaussianBlur(MASK.astype(np.float32), None, sigma)
    levels = np.rint(soft / soft.max() * peak).astype(np.uint8)
    assert np.array_equal(read_map(saved(tmp_path, "a.png", levels)), levels)
    assert np.array_equal(read_map(saved(tmp_path, "a.tif", MASK * np.float32(peak / 255))), MASK * peak)


def test_a_flat_grey_prediction_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.png.*a label or a low probability"):
        read_map(saved(tmp_path, "a.png", painted(0, 76, 76)))


def test_every_published_map_keeps_its_levels(real_data):
    paths = list(real_data.glob("*-predictions/**/*.png"))
    assert len(paths) > 1000
    for path in paths:
        assert np.array_equal(read_map(path), cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)), path


def test_every_real_mask(real_data):
    paths = [*real_data.glob("**/masks/*"), *real_data.glob("original-tiff/p*")]
    assert len(paths) > 2000
    for path in paths:
        brightest = cv2.imread(str(path), cv2.IMREAD_COLOR).max(axis=2)  # as grey, BKAI's red would be 76
        assert np.array_equal(read_mask(path), brightest > 128), path


def test_real_frames_are_not_taken_for_masks(real_data):
    for path in sorted([*real_data.glob("**/images/*"), *real_data.glob("polyp-free/**/*.jpg")])[::12]:
        with pytest.raises(InputError):
            read_mask(path)
