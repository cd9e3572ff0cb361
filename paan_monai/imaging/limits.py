"""The largest input that is accepted. Readers check a file's header against these before they decode it."""

from paan_monai.errors import InputError

MAX_PIXELS = 36_000_000  # 8K video has 33.2 million
MAX_FRAMES = 1_000_000  # 4.6 hours at 60 frames a second


def check_size(source: object, height: int, width: int, frames: int = 1) -> None:
    """Refuse an empty or oversized frame or clip, naming ``source``."""
    if min(height, width, frames) < 1:
        raise InputError(f"{source}: holds no pixels ({frames} frames of {width}x{height}).")
    if height * width > MAX_PIXELS:
        raise too_large(source, f"{width}x{height}")
    if frames > MAX_FRAMES:
        raise InputError(f"{source}: is over the limit of {MAX_FRAMES:,} frames. Cut it into shorter clips.")


def too_large(source: object, size: str = "its size") -> InputError:
    """The error for a frame of more than ``MAX_PIXELS``."""
    return InputError(f"{source}: {size} is over the limit of {MAX_PIXELS:,} pixels a frame. Reduce it first.")
