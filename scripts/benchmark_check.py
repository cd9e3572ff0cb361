"""Time ``paan check`` beside the usual recipe with ImageHash, and on ever more synthetic frames.

    python scripts/benchmark_check.py DATA [--frames 2000 20000]

Needs ``pip install ImageHash``. Both sides are whole processes that decode every frame and mask on all cores, and
find the near pairs of frames in eight orientations.
"""

import argparse
import hashlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from timing import run_python

SHAPE = (288, 384)  # CVC-ClinicDB's
HAMMING = 10  # of 64 bits


def with_imagehash(data: Path) -> None:
    """Exact hashes and pHash. Each frame is shrunk once before it is turned, which flatters the usual recipe."""
    import imagehash

    def hashes(path: Path) -> list[int]:
        with Image.open(path) as image:
            hashlib.sha256(image.tobytes())
            if path.parent.name == "masks":
                image.convert("L").getcolors()
                return []
            small = image.convert("L").resize((32, 32), Image.Resampling.LANCZOS)
        return [int(str(imagehash.phash(turned)), 16) for turned in (small, *map(small.transpose, Image.Transpose))]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        paths = [*data.glob("**/images/*"), *data.glob("**/masks/*")]
        codes = np.array(list(filter(None, pool.map(hashes, paths))), np.uint64)
    near = (np.bitwise_count(codes[:index] ^ code).min(axis=1) <= HAMMING for index, code in enumerate(codes[:, 0]))
    print(sum(map(np.count_nonzero, near)), "pairs")


def grow(folder: Path, start: int, stop: int) -> None:
    """Add synthetic frames as JPEG, with masks as PNG."""
    from paan_monai.data.synthetic import draw_frame
    from paan_monai.imaging.masks import write_mask
    from paan_monai.imaging.pictures import write_picture
    from paan_monai.threads import in_threads

    def write(seed: int) -> None:
        frame, mask = draw_frame(seed, SHAPE)
        write_picture(folder / "images" / f"{seed}.jpg", frame)
        write_mask(folder / "masks" / f"{seed}.png", mask)

    in_threads(write, range(start, stop))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="a tree of images/ and masks/ folders")
    parser.add_argument("--frames", type=int, nargs="*", default=[300, 3000], help="the sizes of the synthetic sets")
    parser.add_argument("--imagehash", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.imagehash:
        return with_imagehash(args.data)

    def row(name: str, *command: object) -> float:
        seconds, cpu, memory = run_python(*command)
        print(f"{name:40}{seconds:9.1f}{cpu:9.1f}{memory:9.0f}", flush=True)
        return seconds

    print(f"{'':40}{'seconds':>9}{'CPU s':>9}{'MB':>9}")
    if args.data:
        ours = row(f"paan check, {args.data.name}", "-m", "paan_monai", "check", args.data)
        theirs = row(f"ImageHash, {args.data.name}", __file__, "--imagehash", args.data)
        print(f"ImageHash takes {theirs / ours:.2f} times as long")
    with tempfile.TemporaryDirectory() as folder:
        counts = sorted(args.frames)
        for start, stop in zip([0, *counts], counts, strict=False):
            grow(Path(folder), start, stop)
            row(f"paan check, {stop} synthetic frames", "-m", "paan_monai", "check", folder)


if __name__ == "__main__":
    main()
