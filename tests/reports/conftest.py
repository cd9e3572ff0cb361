import numpy as np
import pytest
from PIL import Image


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels).save(path)


@pytest.fixture(scope="session")
def write_set():
    """Write frames whose polyp is a 20x20 square, and maps of it moved by ``shift`` pixels: Dice is 1 - shift / 20."""

    def write(names, *, masks=None, maps=None, images=None, shift=5):
        truth = np.zeros((96, 160), bool)
        truth[30:50, 90:110] = True
        frame = np.zeros((96, 160, 3), np.uint8)
        frame[10:60:6, 8:40] = 255  # Text in the panel beside the field of view.
        for name in names:
            frame[:, 64:] = np.random.default_rng(list(name.encode())).integers(
                (150, 60, 40), (250, 120, 90), (96, 96, 3)
            )
            for folder, pixels in ((masks, truth), (maps, np.roll(truth, shift, axis=1)), (images, frame)):
                if folder:
                    save(folder / f"{name}.png", pixels)

    return write
