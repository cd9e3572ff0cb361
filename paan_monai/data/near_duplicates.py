"""Finding frames of one picture: identical, resized, recompressed, trimmed, flipped or a moment apart."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from paan_monai.data.appearance import SIDE
from paan_monai.data.inspection import FrameFacts

NEAR = 0.6
# Only a copy is ever flipped, and seven more tries give chance more room, so these must match more closely.
NEAR_WHEN_TURNED = 0.8
TURNS = (
    *("", "transposed"),
    *("flipped left to right", "rotated by 90 degrees"),
    *("flipped top to bottom", "rotated by 90 degrees"),
    *("rotated by 180 degrees", "transposed"),
)
_SIGNS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32)
_ROWS = 128


class NearDuplicates(NamedTuple):
    """Parallel arrays: two indices with ``earlier < later``, their correlation, and an index into ``TURNS``."""

    earlier: np.ndarray
    later: np.ndarray
    similarity: np.ndarray
    turn: np.ndarray


def find_near_duplicates(frames: Sequence[FrameFacts]) -> Iterator[NearDuplicates]:
    """Compare every pair in all eight orientations. Yields them in batches by ``later``, which bounds the memory."""
    parts = np.empty((2, 4, len(frames), SIDE * SIDE // 4), np.float32)
    content = np.unique([frame.pixels.hex() for frame in frames], return_inverse=True)[1]
    for start in range(0, len(frames), _ROWS):
        rows = slice(start, start + _ROWS)
        patterns = np.array([frame.appearance.patterns for frame in frames[rows]])
        parts[:, :, rows] = [_symmetric_parts(view) for view in patterns.swapaxes(0, 1)]
        scores = _scores(patterns, list(parts[:, :, : rows.stop]))
        scores[0][content[rows, None] == content[: rows.stop]] = 1  # blank frames have no pattern to compare
        row, earlier = np.nonzero(np.tril(_near(scores), start - 1))
        found = scores[:, row, earlier]
        found[1:][found[1:] < NEAR_WHEN_TURNED] = 0
        yield NearDuplicates(earlier, row + start, found.max(axis=0), found.argmax(axis=0))


def has_near_duplicate(patterns: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(N,) bool: which of (N, 2, S, S) appearance patterns has a near-duplicate ``among`` (M, 2, S, S) others."""
    return np.any(_near(_scores(patterns, [_symmetric_parts(view) for view in among.swapaxes(0, 1)])), axis=1)


def _near(scores: np.ndarray) -> np.ndarray:
    return (scores[0] >= NEAR) | (scores.max(axis=0) >= NEAR_WHEN_TURNED)


def _scores(patterns: np.ndarray, parts: Sequence[np.ndarray]) -> np.ndarray:
    """The better of the two views' correlations."""
    return np.maximum(*map(_correlations, patterns.swapaxes(0, 1), parts))


def _correlations(patterns: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """(8, M, N): each turn of (M, S, S) patterns against the symmetric parts of N others."""
    both = _symmetric_parts(np.concatenate([patterns, patterns.swapaxes(1, 2)]))
    return np.tensordot(_SIGNS, both @ parts.swapaxes(1, 2), 1).reshape(8, len(patterns), parts.shape[1])


def _symmetric_parts(patterns: np.ndarray) -> np.ndarray:
    """Split (N, S, S) patterns into their (4, N, S * S / 4) even and odd parts along each axis.

    A flip only changes the signs of these, so four flips are compared for the price of one.
    """
    flips = (patterns, patterns[:, :, ::-1], patterns[:, ::-1], patterns[:, ::-1, ::-1])
    quarters = np.stack([flip[:, : SIDE // 2, : SIDE // 2] for flip in flips])
    return np.tensordot(_SIGNS / 2, quarters, 1).reshape(4, len(patterns), SIDE * SIDE // 4)
