"""`paan predict`."""

import argparse
import sys
import time
from pathlib import Path

from paan_monai.cli.arguments import add_device, add_min_confidence, add_model, add_results_folder
from paan_monai.devices import PRECISIONS
from paan_monai.errors import InputError

FEW_PICTURES = 32  # the CPU is done with these before a GPU has started


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="images, DICOM, video, or folders of them"
    )
    add_results_folder(parser)
    add_model(parser)
    add_min_confidence(parser)
    add_device(parser)
    parser.add_argument("--precision", default="auto", choices=PRECISIONS, help="auto is the device's quickest")
    parser.add_argument(
        "--field-of-view",
        nargs=4,
        type=int,
        metavar=("LEFT", "TOP", "RIGHT", "BOTTOM"),
        help="the endoscope's picture in every frame, in pixels (default: found)",
    )
    outputs = parser.add_argument_group("outputs")
    for option, text in {
        "--findings-only": "write no masks and no overlays, but for those asked for below",
        "--no-overlays": "write no pictures of the patient",
        "--frame-masks": "add a PNG mask for each frame of a clip",
        "--probabilities": "add probability maps",
        "--uncertainty": "add entropy maps",
        "--coco": "add the polyps as COCO JSON",
    }.items():
        outputs.add_argument(option, action="store_true", help=text)


def run(args: argparse.Namespace) -> int:
    if missing := [path for path in args.inputs if not path.exists()]:
        raise InputError(f"{missing[0]}: no such file or folder.")
    from paan_monai.imaging.discovery import list_counts
    from paan_monai.imaging.formats import PICTURE_SUFFIXES
    from paan_monai.predict.job import predict_files
    from paan_monai.predict.outputs import Outputs
    from paan_monai.reports.tables import printable
    from paan_monai.runtime.segmenter import Segmenter

    few = len(args.inputs) <= FEW_PICTURES and all(path.suffix.lower() in PICTURE_SUFFIXES for path in args.inputs)
    device = "cpu" if few and args.device == args.precision == "auto" else args.device
    outputs = Outputs(
        masks=not args.findings_only,
        overlays=not (args.findings_only or args.no_overlays),
        frame_masks=args.frame_masks,
        probabilities=args.probabilities,
        uncertainty=args.uncertainty,
        coco=args.coco,
    )
    status = _StatusLine()
    try:
        status("loading the model; its first use compiles it")
        segmenter = Segmenter(
            args.model,
            device=device,
            precision=args.precision,
            field_of_view=args.field_of_view,
            min_confidence=args.min_confidence,
        )
        summary = predict_files(args.inputs, args.output, segmenter, outputs, status, overwrite=args.overwrite)
    finally:
        status.clear()
    for failure in summary.failures:
        print(f"paan predict: {printable(failure)}", file=sys.stderr)
    if summary.passed_over:
        print(f"Passed over: {printable(list_counts(summary.passed_over))}")
    counts = {"files": summary.files, "failed": len(summary.failures), "frames": summary.frames}
    counts |= {"polyps marked": summary.polyps, "events": summary.events}
    counts |= {"done before": summary.skipped, "passed over": summary.passed_over.total()}
    print(", ".join(f"{label}: {count}" for label, count in counts.items()))
    print(f"Results are in {printable(str(args.output))}. For research, not for clinical use.")
    return 1 if summary.failures else 0


class _StatusLine:
    """One line on a terminal, rewritten a few times a second."""

    def __init__(self) -> None:
        self._shown = sys.stderr.isatty()
        self._next = 0.0

    def __call__(self, text: str) -> None:
        if self._shown and time.monotonic() >= self._next:
            self._next = time.monotonic() + 0.2
            print(f"\r{text:60}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._shown:
            print(f"\r{'':60}\r", end="", file=sys.stderr, flush=True)
