"""What a folder's name says about the files in it."""

import re
from collections.abc import Sequence

from paan_monai.imaging.discovery import shared_depth


class Role:
    """What a set of samples is for."""

    TRAINING = "training"
    VALIDATION = "validation"
    TEST = "test"


POLYP_FREE_SET = "polyp-free"

IMAGES = re.compile(r"(?:images?|imgs?|originals?|frames?)(?:_(.+))?", re.IGNORECASE)
MASKS = re.compile(r"(?:masks?|ground[ _-]?truths?|gts?|labels?|annotations?)(?:_(.+))?", re.IGNORECASE)
POLYP_FREE = re.compile(r"negativeOnly|polyp[ _-]?free", re.IGNORECASE)
# PolypGen ships its frames again, pooled and with boxes drawn on them.
EXTRAS = re.compile(r"imagesAll_positive|bbox.*|codes|dataDetails.*", re.IGNORECASE)
# Public data sets and their parts, which hold many cases and so are not sequences.
_COLLECTION = re.compile(r"(?:kvasir|cvc|etis|bkai|polypgen).*|data_C\d|sequenceData|positive|png|tif", re.IGNORECASE)
_SET = r"[ _-]?(?:data)?(?:sets?)?"
TEST = re.compile(rf"test(?:ing|s)?(?:{_SET}|[ _\d-].*|.*dataset)", re.IGNORECASE)
_ROLES = {
    Role.TRAINING: re.compile(rf"train(?:ing)?{_SET}", re.IGNORECASE),
    Role.VALIDATION: re.compile(rf"val(?:id|idation)?{_SET}", re.IGNORECASE),
    Role.TEST: TEST,
}


def role_of(name: str) -> str | None:
    """The role that the name of a folder, or of a datalist's list, gives it."""
    return next((role for role, pattern in _ROLES.items() if pattern.fullmatch(name)), None)


def sequences_of(names: Sequence[str]) -> list[str | None]:
    """Each name's sequence: the outermost folder that sets it apart from others, or else the one that all share.

    Folders such as ``images``, ``train`` and ``Kvasir-SEG`` are passed over.
    """
    folders = [tuple(name.split("/")[:-1]) for name in names]
    distinct = list(set(folders))
    shared = shared_depth(distinct)

    def sequence(parts: tuple[str, ...]) -> str | None:
        depths = (*range(shared, len(parts)), *([shared - 1] if len(distinct) == 1 and parts else []))
        return next(("/".join(parts[: depth + 1]) for depth in depths if _is_sequence(parts[depth])), None)

    found = {parts: sequence(parts) for parts in distinct}
    return [found[parts] for parts in folders]


def _is_sequence(name: str) -> bool:
    plain_images = (match := IMAGES.fullmatch(name)) and not match[1]
    return not (plain_images or role_of(name) or _COLLECTION.fullmatch(name) or POLYP_FREE.fullmatch(name))
