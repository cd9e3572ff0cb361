"""Time the same frames through `paan predict`, the bundle's inference and `paan deploy`, as whole processes.

python scripts/benchmark_interfaces.py [--images FOLDER] [--counts 20 200] [--deploy-python .venv-deploy/bin/python]

All read the same uncompressed DICOM files and write masks without overlays. The model cache is warm.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from timing import run_python

from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.discovery import find_files
from paan_monai.imaging.frames import read_frame
from paan_monai.reports.tables import Table, to_text
from paan_monai.workflow.configs import config_file


def write_dicom(path: Path, rgb: np.ndarray) -> None:
    image = pydicom.Dataset()
    image.SOPClassUID, image.Modality = uid.VLEndoscopicImageStorage, "ES"
    image.StudyInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    image.set_pixel_data(rgb, "RGB", 8)
    image.save_as(path, enforce_file_format=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=Path, help="a folder of frames (default: synthetic ones)")
    parser.add_argument("--counts", type=int, nargs=2, default=[20, 200], help="of the small and the large folder")
    parser.add_argument("--models", nargs="+", default=["accurate", "fast"])
    parser.add_argument("--deploy-python", default=".venv-deploy/bin/python")
    args = parser.parse_args()
    small, large = args.counts
    synthetic = (draw_frame(seed, (576, 720))[0] for seed in itertools.count())
    frames = map(read_frame, itertools.cycle(find_files(args.images))) if args.images else synthetic

    header = ["model", "interface", f"s for {small}", f"s for {large}", "ms a further frame", "peak MB"]
    table = Table(title="", header=header, labels=2, digits=dict.fromkeys(header, 1))
    with tempfile.TemporaryDirectory() as scratch:
        folders, outputs = [Path(scratch, "small"), Path(scratch, "large")], itertools.count()
        for folder, count in zip(folders, args.counts, strict=True):
            folder.mkdir()
            for number in range(count):
                write_dicom(folder / f"{number}.dcm", next(frames))
        bundle = ["-m", "monai.bundle", "run", "--config_file", config_file("inference"), "--dataset_dir"]
        interfaces = {
            "paan predict": (["-m", "paan_monai", "predict", "--no-overlays"], "-o", {}),
            "bundle inference": (bundle, "--output_dir", {}),
            "paan deploy": (["-m", "paan_monai", "deploy"], "-o", {"python": args.deploy_python}),
        }
        for model in args.models:
            Segmenter(model)
            for name, (start, output, python) in interfaces.items():
                few, many = (
                    run_python(*start, folder, output, Path(scratch, str(next(outputs))), "--model", model, **python)
                    for folder in folders
                )
                further = 1000 * (many.seconds - few.seconds) / (large - small)
                table.rows.append([model, name, few.seconds, many.seconds, further, many.megabytes])
    print(to_text(table))


if __name__ == "__main__":
    main()
