"""`paan deploy`."""

import argparse
import os
import sys
from pathlib import Path

from paan_monai.cli.arguments import add_device, add_min_confidence, add_model, add_results_folder
from paan_monai.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="DICOM_FOLDER", help="endoscopy images and clips, at any depth")
    add_results_folder(parser)
    add_model(parser)
    add_min_confidence(parser)
    add_device(parser)
    parser.add_argument("--overlays", action="store_true", help="also write outlined pictures and videos")


def run(args: argparse.Namespace) -> int:
    from paan_monai.apps.hosts import require_host
    from paan_monai.imaging.discovery import list_counts
    from paan_monai.predict.outputs import Outputs
    from paan_monai.reports.tables import printable
    from paan_monai.runtime.segmenter import Segmenter

    require_host("monai-deploy-app-sdk", "deploy")
    if not args.input.is_dir():
        raise InputError(f"{args.input}: no such folder. Give a folder of DICOM files.")
    segmenter = Segmenter(args.model, device=args.device, min_confidence=args.min_confidence)
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "CRITICAL")  # an operator's error still reaches us
    from paan_monai.apps.deploy.app import PolypApplication

    app = PolypApplication(
        args.input, args.output, segmenter, Outputs(overlays=args.overlays), overwrite=args.overwrite
    )
    app.run_interruptibly()
    selection, summary = app.selector.selection, app.segmentation.summary
    for series in selection.passed_over:
        print(f"Passed over, as not endoscopy: {printable(str(series))}")
    if selection.not_dicom:
        print(f"Passed over, as not DICOM: {len(selection.not_dicom)}, such as {printable(selection.not_dicom[0])}")
    if selection.unread:
        print(f"Passed over: {printable(list_counts(selection.unread))}")
    failures = selection.failures + summary.failures
    for failure in failures:
        print(f"paan deploy: {printable(failure)}", file=sys.stderr)
    if not selection.endoscopy:
        raise InputError(f"{args.input}: no DICOM endoscopy here (modality ES), so nothing was written.")
    counts = f"endoscopy files: {summary.files}, failed: {len(failures)}, frames: {summary.frames}"
    print(f"{counts}, done before: {summary.skipped}")
    print(f"Results are in {printable(str(args.output))}. For research, not for clinical use.")
    return 1 if failures else 0
