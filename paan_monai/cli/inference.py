"""The commands that put a model to use: ``paan predict``, ``deploy``, ``label`` and ``export``."""

import argparse
import os
import sys
import time
from collections import Counter
from contextlib import nullcontext
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

from paan_monai.cli.arguments import Once, add_shared
from paan_monai.devices import PRECISIONS
from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.addresses import Address, live_address, without_secrets
from paan_monai.imaging.discovery import list_counts
from paan_monai.imaging.formats import PICTURE_SUFFIXES
from paan_monai.reports.tables import printable
from paan_monai.segmentation.settings import find_model

if TYPE_CHECKING:
    from paan_monai.predict.findings import Totals
    from paan_monai.predict.outputs import Outputs
    from paan_monai.runtime.segmenter import Segmenter

FEW_PICTURES = 32  # the CPU is done with these before a GPU has started


def add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "images, DICOM, video or folders; or one live source: a device, an rtsp, http or udp address, or -"
    add("inputs", nargs="+", metavar="INPUT", help=text)
    add("-o", "--output", required=True, type=Path, metavar="OUT", help="a folder, which is added to")
    add_shared(parser, "overwrite", "models", "tta", "min_confidence", "device")
    add("--precision", default="auto", choices=PRECISIONS, help="auto is the device's quickest")
    text = "the endoscope's picture in every frame, in pixels (default: found)"
    add("--field-of-view", nargs=4, type=int, metavar=("LEFT", "TOP", "RIGHT", "BOTTOM"), help=text)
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
    add = parser.add_argument_group("live sources").add_argument
    add("--show", action="store_true", help="serve the outlined picture to a browser on this machine")
    add("--port", type=int, default=0, help="for --show, on 127.0.0.1 (default: a free one)")
    add(
        "--timeout",
        type=float,
        default=10,
        metavar="SECONDS",
        help="give up after so long without a frame (default: 10)",
    )


def run_predict(args: argparse.Namespace) -> int:
    address = next(filter(None, map(live_address, args.inputs)), None)
    paths = [] if address else [Path(text) for text in args.inputs]
    if address and len(args.inputs) > 1:
        raise InputError(f"{address.label}: a live source must be the only input. Run the others separately.")
    if args.show and not address:
        raise InputError("--show is for a live source. For files, look at the overlays in the output folder.")
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{without_secrets(args.inputs[paths.index(missing[0])])}: no such file or folder.")
    from paan_monai.predict.job import predict_files
    from paan_monai.predict.outputs import Outputs
    from paan_monai.runtime.segmenter import Segmenter

    few = 0 < len(paths) <= FEW_PICTURES and all(path.suffix.lower() in PICTURE_SUFFIXES for path in paths)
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
        options = {name: getattr(args, name) for name in ("precision", "field_of_view", "min_confidence", "tta")}
        segmenter = Segmenter(args.model or "accurate", device=device, **options)
        if address:
            summary = _follow(args, address, segmenter, outputs, status)
        else:
            summary = predict_files(paths, args.output, segmenter, outputs, status, overwrite=args.overwrite)
    finally:
        status.clear()
    counts = {"files": summary.files, "failed": len(summary.failures), "frames": summary.frames}
    counts |= {"polyps marked": summary.polyps, "events": summary.events}
    counts |= {"done before": summary.skipped, "passed over": summary.passed_over.total()}
    if address:
        counts = {"frames": summary.frames, "dropped": summary.dropped, "events": summary.events}
    _print_left_out(args, summary.passed_over, summary.failures)
    _print_totals(args, counts)
    page = f"Review them in {summary.page}" if summary.page else "No review page was written: index.html is your own."
    print(printable(page))
    return 1 if summary.failures else 0


def _follow(
    args: argparse.Namespace, address: Address, segmenter: "Segmenter", outputs: "Outputs", status: "_StatusLine"
) -> "Totals":
    from paan_monai.predict.live import predict_live
    from paan_monai.predict.viewer import open_viewer

    with open_viewer(args.port) if args.show else nullcontext() as viewer:
        status.clear()
        shown = f", and showing it at {viewer.url}" if viewer else ""
        print(f"Reading {printable(address.label)}{shown}. Ctrl-C ends the run.", flush=True)
        options = {"show": viewer and viewer.show, "timeout": args.timeout, "overwrite": args.overwrite}
        return predict_live(address, args.output, segmenter, outputs, status, **options)


def _print_left_out(args: argparse.Namespace, passed_over: Counter[str], failures: list[str]) -> None:
    for failure in failures:
        print(f"paan {args.command}: {printable(failure)}", file=sys.stderr)
    if passed_over:
        print(f"Passed over: {printable(list_counts(passed_over))}")


def _print_totals(args: argparse.Namespace, counts: dict[str, int]) -> None:
    print(", ".join(f"{label}: {count}" for label, count in counts.items()))
    print(f"Results are in {printable(str(args.output))}. For research, not for clinical use.")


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


def add_deploy(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="DICOM_FOLDER", help="endoscopy images and clips, at any depth")
    add("-o", "--output", required=True, type=Path, metavar="OUT", help="a folder, which is added to")
    add_shared(parser, "overwrite", "models", "tta", "min_confidence", "device")
    add("--overlays", action="store_true", help="also write outlined pictures and videos")


def run_deploy(args: argparse.Namespace) -> int:
    from paan_monai.predict.outputs import Outputs
    from paan_monai.runtime.segmenter import Segmenter

    _require_host("monai-deploy-app-sdk", "deploy")
    if not args.input.is_dir():
        raise InputError(f"{args.input}: no such folder. Give a folder of DICOM files.")
    segmenter = Segmenter(
        args.model or "accurate", device=args.device, min_confidence=args.min_confidence, tta=args.tta
    )
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "CRITICAL")  # an operator's error still reaches us
    from paan_monai.apps.deploy.app import PolypApplication

    outputs = Outputs(overlays=args.overlays)
    app = PolypApplication(args.input, args.output, segmenter, outputs, overwrite=args.overwrite)
    app.run_interruptibly()
    selection, summary = app.selector.selection, app.segmentation.summary
    for series in selection.passed_over:
        print(f"Passed over, as not endoscopy: {printable(str(series))}")
    if selection.not_dicom:
        print(f"Passed over, as not DICOM: {len(selection.not_dicom)}, such as {printable(selection.not_dicom[0])}")
    failures = selection.failures + summary.failures
    _print_left_out(args, selection.unread, failures)
    if not selection.endoscopy:
        raise InputError(f"{args.input}: no DICOM endoscopy here (modality ES), so nothing was written.")
    counts = {"endoscopy files": summary.files, "failed": len(failures), "frames": summary.frames}
    _print_totals(args, counts | {"done before": summary.skipped})
    return 1 if failures else 0


def add_label(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    folder = parser.add_mutually_exclusive_group(required=True).add_argument
    folder("folder", nargs="?", type=Path, metavar="FOLDER", help="frames and videos; labels and weights join them")
    folder("--studies", type=Path, metavar="FOLDER", help="the same, as MONAI Label names it")
    text = "the model to start from: accurate, fast or a run folder (default: as last fine-tuned here, or accurate)"
    add("--model", action=Once, help=text)
    add_shared(parser, "min_confidence", "device")
    add("--port", type=int, default=8000, help="on 127.0.0.1 (default: 8000; 0 takes a free one)")


def run_label(args: argparse.Namespace) -> int:
    from paan_monai.apps.label.server import serve

    _require_host("monailabel", "label")
    studies = args.folder or args.studies
    serve(studies, model=args.model, device=args.device, port=args.port, min_confidence=args.min_confidence)
    return 0


def _require_host(distribution: str, command: str) -> None:
    """Fail with the install command unless the host of ``paan <command>`` is in this environment."""
    try:
        version(distribution)
    except PackageNotFoundError:
        raise PaanError(
            f"{distribution} is not in this environment. Run scripts/install-{command} in the project's folder, and "
            f"then .venv-{command}/bin/paan {command}."
        ) from None


def add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", required=True, choices=("onnx", "torchscript", "openvino", "bundle"))
    text = "a .onnx, .ts or .xml file; for a bundle, a new folder"
    add("-o", "--output", required=True, type=Path, metavar="PATH", help=text)
    add_shared(parser, "model", "overwrite")
    add("--weights-url", metavar="URL", help="for a bundle: where its weights will be, if over 25 MB")


def run_export(args: argparse.Namespace) -> int:
    if args.weights_url and args.format != "bundle":
        raise InputError("--weights-url applies only to --format bundle")
    model = find_model(args.model)
    if args.format == "bundle":
        from paan_monai.export.bundle import export_bundle

        export = export_bundle(model, args.output, args.weights_url)
    else:
        from paan_monai.export.formats import export_model

        export = export_model(model, args.format, args.output, overwrite=args.overwrite)
    print(f"Wrote {export.path}. Its logits are within {export.difference:.1e} of the source model's.")
    if (listing := export.path / "large_files.yml").exists() and not args.weights_url:
        print(f"For the model zoo, put the weights' public URL into {listing}.")
    return 0
