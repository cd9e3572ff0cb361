"""What a frame looks like, and which frames show one picture: resized, recompressed, flipped or a moment apart."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

SIDE = 32
_GRID = 2 * SIDE
_BLACK, _LIT = 32, 48
_SQUARE = np.ones((5, 5), np.uint8)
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
_COSINES = cv2.dct(np.eye(SIDE, dtype=np.float32), flags=cv2.DCT_ROWS)
_COARSE = np.hypot(*np.indices((SIDE, SIDE))) < 17  # a quarter of the coefficients, with four fifths of the energy
_SHORTLISTS: dict[bytes, np.ndarray] = {}  # remembered, since the split searches the frames that the check has


class Appearance(NamedTuple):
    """``patterns``: (2, 32, 32) float32 local contrast of unit length, or zeros for a blank frame. The first is of the
    whole frame. The second is of the box around the lit tissue, and matches a copy whose margins were cut differently.

    ``tone``: (9,) float32, three quantiles each of log red/green, log green/blue and log brightness.
    """

    patterns: np.ndarray
    tone: np.ndarray


class FrameFacts(NamedTuple):
    """A frame's (H, W), a hash of its pixels, its appearance, and the EXIF orientation that was applied."""

    shape: tuple[int, ...]
    pixels: bytes
    appearance: Appearance
    turn: int = 1


def describe(frame: np.ndarray) -> Appearance:
    """Describe the tissue in an (H, W, 3) uint8 RGB frame.

    The black surround and the green position panel are left out: unrelated frames of one endoscope share them.
    """
    while min(frame.shape[:2]) >= 4 * _GRID:  # halving is several times faster than one area resize by an odd factor
        frame = cv2.resize(frame, (frame.shape[1] // 2, frame.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    whole = _thumbnail(frame)
    tissue = _tissue(whole, _BLACK)
    if tissue.mean() < 0.05:
        return Appearance(np.zeros((2, SIDE, SIDE), np.float32), np.zeros(9, np.float32))
    left, top, width, height = cv2.boundingRect(cv2.dilate(_tissue(whole, _LIT), _SQUARE))
    rows, columns = (np.array([[top, top + height], [left, left + width]]).T * frame.shape[:2] // _GRID).T
    inner = frame[slice(*rows), slice(*columns)]
    inner = _thumbnail(inner) if inner.size else whole
    red, green, blue = whole[tissue > 0].T
    ranked = np.sort(np.log([(red + 4) / (green + 4), (green + 4) / (blue + 4), (red + green + blue) / 3 + 16]))
    tone = ranked[:, np.array([2, 5, 8]) * len(red) // 10].ravel()
    return Appearance(np.stack([_pattern(whole, tissue), _pattern(inner, _tissue(inner, _BLACK))]), tone)


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    return cv2.resize(frame, (_GRID, _GRID), interpolation=cv2.INTER_AREA).astype(np.float32)


def _tissue(thumbnail: np.ndarray, black: int) -> np.ndarray:
    """0/1 uint8, two pixels clear of every edge. A frame that is green all over is tissue in narrow-band light."""
    red, green, blue = cv2.split(thumbnail)
    lit = cv2.max(cv2.max(red, green), blue) > black
    panel = green >= red + 48
    tissue = lit & ~panel if np.count_nonzero(panel) < 0.3 * panel.size else lit
    return cv2.erode(tissue.view(np.uint8), _SQUARE, borderValue=[0])


def _pattern(thumbnail: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Band-pass the tissue, then even out the contrast, so that no single edge or highlight decides a match."""
    weights = tissue.astype(np.float32)

    def blur(values: np.ndarray, sigma: int) -> np.ndarray:
        return _gaussian(values * weights, sigma) / (_gaussian(weights, sigma) + 1e-6)

    brightness = np.log(thumbnail @ np.full(3, 1 / 3, np.float32) + 16)
    detail = blur(brightness, 1) - blur(brightness, 3)
    if np.abs(detail * weights).max() < 0.005:
        return np.zeros((SIDE, SIDE), np.float32)
    detail *= weights * np.square(_gaussian(weights, 2)) / (np.sqrt(blur(detail * detail, 4)) + 0.01)
    pattern = cv2.resize(detail, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    pattern -= pattern.mean()
    return pattern / np.linalg.norm(pattern)


def _gaussian(values: np.ndarray, sigma: int) -> np.ndarray:
    return cv2.GaussianBlur(values, (6 * sigma + 1, 6 * sigma + 1), sigma)


class NearDuplicates(NamedTuple):
    """Parallel arrays: two indices with ``earlier < later``, their correlation, and an index into ``TURNS``."""

    earlier: np.ndarray
    later: np.ndarray
    similarity: np.ndarray
    turn: np.ndarray


def find_near_duplicates(frames: Sequence[FrameFacts]) -> Iterator[NearDuplicates]:
    """Every near pair in any of eight orientations. Yields them in batches by ``later``, which bounds the memory."""
    content = np.unique([frame.pixels.hex() for frame in frames], return_inverse=True)[1]
    for rows, patterns, alike in _shortlists(frames):
        candidates = np.union1d(alike, np.flatnonzero(np.isin(content[: rows.stop], content[rows])))
        scores = _scores(patterns, np.array([frames[index].appearance.patterns for index in candidates]))
        scores[0][content[rows, None] == content[candidates]] = 1  # blank frames have no pattern to compare
        row, column = np.nonzero(_near(scores) & (candidates < np.arange(len(frames))[rows, None]))
        found = scores[:, row, column]
        found[1:][found[1:] < NEAR_WHEN_TURNED] = 0
        yield NearDuplicates(candidates[column], row + rows.start, found.max(axis=0), found.argmax(axis=0))


def _shortlists(frames: Sequence[FrameFacts]) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Each batch's rows and patterns, and the indices of the frames so far that upper bounds cannot rule out."""
    signed, unsigned = np.empty((2, 2, len(frames), np.count_nonzero(_COARSE) + 1), np.float32)
    so_far = hashlib.sha256()
    for start in range(0, len(frames), _ROWS):
        rows, seen = slice(start, start + _ROWS), slice(start + _ROWS)
        patterns = np.array([frame.appearance.patterns for frame in frames[rows]])
        signed[:, rows] = _sketch(patterns)
        unsigned[:, rows] = np.abs(signed[:, rows])
        so_far.update(patterns.data)
        if (key := so_far.digest()) not in _SHORTLISTS:
            # A flip changes only the signs of cosine coefficients, so their magnitudes bound all four flips at once.
            turned = np.hstack([unsigned[:, rows], np.abs(_sketch(patterns.swapaxes(2, 3)))])
            upright = _may_reach(signed[:, rows], signed[:, seen], NEAR)
            _SHORTLISTS[key] = np.flatnonzero(upright | _may_reach(turned, unsigned[:, seen], NEAR_WHEN_TURNED))
        yield rows, patterns, _SHORTLISTS[key]


def has_near_duplicate(patterns: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(N,) bool: which of (N, 2, S, S) appearance patterns has a near-duplicate ``among`` (M, 2, S, S) others."""
    return np.any(_near(_scores(patterns, among)), axis=1)


def _sketch(patterns: np.ndarray) -> np.ndarray:
    """(2, N, K) from (N, 2, S, S) patterns: their coarse cosine coefficients, and the length of all the others.

    By the Cauchy-Schwarz inequality, the dot product of two sketches is at least that of their patterns.
    """
    spectra = _COSINES.T @ patterns.swapaxes(0, 1) @ _COSINES
    return np.dstack([spectra[..., _COARSE], np.linalg.norm(spectra[..., ~_COARSE], axis=-1)])


def _may_reach(sketches: np.ndarray, others: np.ndarray, threshold: float) -> np.ndarray:
    """Which ``others`` come that close to any of the ``sketches``, in either view, with room for rounding."""
    return np.max(sketches @ others.swapaxes(1, 2), axis=(0, 1)) >= threshold - 1e-3


def _near(scores: np.ndarray) -> np.ndarray:
    return (scores[0] >= NEAR) | (scores.max(axis=0) >= NEAR_WHEN_TURNED)


def _scores(patterns: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The better of the two views' correlations."""
    return np.maximum(*map(_correlations, patterns.swapaxes(0, 1), others.swapaxes(0, 1)))


def _correlations(patterns: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(8, M, N): each turn of (M, S, S) patterns against N others."""
    both = _symmetric_parts(np.concatenate([patterns, patterns.swapaxes(1, 2)]))
    products = both @ _symmetric_parts(others).swapaxes(1, 2)
    return np.tensordot(_SIGNS, products, 1).reshape(8, len(patterns), len(others))


def _symmetric_parts(patterns: np.ndarray) -> np.ndarray:
    """Split (N, S, S) patterns into their (4, N, S * S / 4) even and odd parts along each axis.

    A flip only changes the signs of these, so four flips are compared for the price of one.
    """
    flips = (patterns, patterns[:, :, ::-1], patterns[:, ::-1], patterns[:, ::-1, ::-1])
    quarters = np.stack([flip[:, : SIDE // 2, : SIDE // 2] for flip in flips])
    return np.tensordot(_SIGNS / 2, quarters, 1).reshape(4, len(patterns), SIDE * SIDE // 4)
