"""The zoo bundle's files: 8-bit pictures, in ``images/`` and ``masks/`` or a datalist. paan-monai itself reads more."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from PIL import Image, ImageOps

from paan_monai.errors import InputError, refuse
from paan_monai.files import hash_file
from paan_monai.workflow.configs import folders, required

STAND_INS = {"as_frame", "read_frame", "read_mask"}  # exported code imports these from here
SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff"}
Items = list[dict[str, str]]


def read_frame(path: str | Path) -> np.ndarray:
    """Upright (H, W, 3) uint8 RGB."""
    try:
        with Image.open(path) as picture:
            deep = picture.mode[0] in "IF" or ";16" in str(picture.tile)
            pixels = np.asarray(ImageOps.exif_transpose(picture).convert("RGBA"))
    except OSError as error:
        raise InputError(f"{path}: cannot read this picture ({error}). Repair or remove it.") from error
    if deep or np.ptp(pixels[..., 3]):
        raise InputError(
            f"{path}: has over 8 bits a channel, or transparent parts. Save it without, or use paan-monai."
        )
    return pixels[..., :3]


def as_frame(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise InputError(f"a frame must be (H, W, 3) uint8 RGB, got {pixels.shape} {pixels.dtype}")
    return np.ascontiguousarray(pixels)


def read_mask(path: str | Path) -> np.ndarray:
    """(H, W) bool, from 0 and 1 or from black and a full colour."""
    level = read_frame(path).max(axis=2)
    mask = level > (128 if level.max() > 1 else 0)
    faint = (level.any() and not mask.any()) or np.count_nonzero((level > 31) & (level < 224)) > mask.sum() / 2
    if faint or mask[[0, 0, -1, -1], [0, -1, 0, -1]].sum() > 2:  # the corners show a ground that is not black
        raise InputError(f"{path}: is not a clear mask. Save it with 0 for the background and 255 for the polyp.")
    return mask


def find_pictures(folder: Path) -> dict[str, Path]:
    """Each picture under ``folder`` that is not hidden, by its relative path without the extension."""
    found: dict[str, Path] = {}
    for path in sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES):
        name = path.relative_to(folder).with_suffix("").as_posix()
        if "/." not in f"/{name}" and found.setdefault(name, path) != path:
            raise InputError(f"{found[name]} and {path} have one stem. Rename one of them.")
    if not found:
        raise InputError(
            f"{folder} holds no pictures ({' '.join(sorted(SUFFIXES))}). Usage in README.md has the layouts."
        )
    return found


def find_items(data: Any, section: str) -> Items:
    """A datalist's ``section``, or the pairs in a folder. A frame's ``group`` is by default its sub-folder."""
    if (root := Path(str(data))).is_file():
        return _read_datalist(root, section)
    images, masks = find_pictures(root / "images"), find_pictures(root / "masks")
    unpaired = [str((images | masks)[name]) for name in sorted(images.keys() ^ masks.keys())]
    refuse(unpaired, "These have no partner. Give each image and its mask the same sub-folder and stem.")
    if {name.split("/")[0].lower() for name in images if "/" in name} & {"val", "validation", "test"}:
        raise InputError(f"{root} holds a split of its own, which only paan-monai reads. List it in a datalist.")
    return [{"image": str(images[name]), "label": str(masks[name]), "group": _sub_folder(name)} for name in images]


def _sub_folder(name: str) -> str:
    return name.split("/")[0] if "/" in name else ""


def _read_datalist(path: Path, section: str) -> Items:
    try:
        entries = json.loads(path.read_bytes()).get(section) or []
        entries = [each for part in entries.values() for each in part] if isinstance(entries, dict) else entries
        labelled = {Path(entry["image"]).parent for entry in entries if entry["label"]}
        items = []
        for entry in entries:
            folder = Path(entry["image"]).parent
            group = entry.get("group") if entry.get("group") is not None else "" if labelled == {folder} else folder
            item = {key: str(path.parent / entry[key]) if entry[key] else "" for key in ("image", "label")}
            items.append(item | {"group": " ".join(str(group).casefold().split())})
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        form = f'{{"{section}": [{{"image": "1.jpg", "label": "1.png"}}, {{"image": "clean.jpg", "label": null}}]}}'
        raise InputError(f"{path}: cannot read this datalist ({error!r}). The form is {form}.") from error
    if (items or section != "validation") and not labelled:
        raise InputError(f'{path} has no labelled frame under "{section}". List some there.')
    return items


def training_items(
    dataset_dir: Any, polyp_free: Any, val_dir: Any, val_fraction: float, polyp_free_val_fraction: float
) -> dict[str, Items]:
    """The items for "training" and "validation". Unless a datalist names the latter, whole groups are held out."""
    if dataset_dir is None:  # a host such as MONAI Label brings its own items
        return {"training": [], "validation": []}
    if not (0 <= val_fraction < 1 and 0 <= polyp_free_val_fraction < 1):
        raise InputError("val_fraction and polyp_free_val_fraction must be at least 0 and less than 1")
    items, clean = find_items(dataset_dir, "training"), folders(polyp_free)
    for folder in clean:
        for name, path in find_pictures(folder).items():
            group = _sub_folder(name) or (str(folder) if len(clean) > 1 else "")
            items.append({"image": str(path), "label": "", "group": group})
    extra = [item for data in folders(val_dir) for item in find_items(data, "validation")]
    if Path(str(dataset_dir)).is_file() and (listed := find_items(dataset_dir, "validation")):
        return {"training": items, "validation": listed + extra}

    groups: dict[str, Items] = {}
    for digest, item in sorted(((hash_file(Path(item["image"])), item) for item in items), key=lambda pair: pair[0]):
        groups.setdefault(item["group"] or digest, []).append(item)
    with_polyps = [group for group in groups.values() if any(item["label"] for item in group)]
    held = _hold_out(with_polyps, val_fraction)
    if held or extra:  # on polyp-free frames alone, marking nothing would win
        held += _hold_out([group for group in groups.values() if group not in with_polyps], polyp_free_val_fraction)
    images = {item["image"] for item in held}
    return {"training": [item for item in items if item["image"] not in images], "validation": held + extra}


def _hold_out(groups: list[Items], fraction: float) -> Items:
    """About ``fraction`` of the frames: at least one group, and never all."""
    wanted = fraction * sum(map(len, groups))
    held: Items = []
    for group in groups[:-1]:
        if len(held) + len(group) / 2 < wanted:
            held += group
    if fraction and len(groups) > 1 and not held:
        held += sorted(groups, key=len)[0]
    return held


def split_fingerprint(*sets: Items) -> str:
    """Identifies which frames, with which masks, lie in which set."""
    hashes = [[[hash_file(Path(i[key])) for key in ("image", "label") if i.get(key)] for i in items] for items in sets]
    return hashlib.sha256(str(hashes).encode()).hexdigest()[:16]


def require_new(output_dir: Any, names: list[str]) -> None:
    paths = [Path(str(output_dir), name) for name in names]
    refuse([str(path) for path in paths if path.exists()], "These exist, and are never replaced. Give another folder.")


def list_frames(dataset_dir: Any, output_dir: Any) -> Items:
    """Each picture under ``dataset_dir``, or under its ``images/``, with the new file that its mask goes to."""
    if dataset_dir is None:  # a host such as MONAI Label brings its own frames
        return []
    root, output_dir = Path(str(dataset_dir)), required("output_dir", output_dir)
    images = find_pictures(root / "images" if (root / "images").is_dir() else root)
    require_new(output_dir, [f"masks/{name}.png" for name in images])
    return [{"image": str(path), "mask_path": f"{output_dir}/masks/{name}.png"} for name, path in images.items()]


class MaskSaver:
    """An evaluator's handler that writes each (W, H) ``pred`` to its item's ``mask_path``, as 0 and 255."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, engine: Any) -> None:
        for item, output in zip(engine.state.batch, engine.state.output, strict=True):
            mask, path = np.asarray(output["pred"]).T.reshape(output["segmentation"].shape), Path(item["mask_path"])
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as stream:
                Image.fromarray((mask > 0) * np.uint8(255)).save(stream, "PNG")
