"""Pick the subcommand, and turn expected failures into a message and an exit status."""

import argparse
import importlib
import io
import signal
import sys
from collections.abc import Sequence

from paan_monai import __version__
from paan_monai.errors import PaanError
from paan_monai.imaging.addresses import without_secrets

# Each command's module, which has add_NAME(parser) and run_NAME(args), and its summary.
COMMANDS = {
    "predict": ("inference", "find and outline polyps in images, DICOM, video and live sources"),
    "train": ("training", "train or fine-tune a model through the bundle"),
    "folds": ("training", "cross-validate: train every fold, and score each frame out of fold"),
    "evaluate": ("training", "score a model on test sets"),
    "score": ("scoring", "score any model's saved maps against masks"),
    "check": ("scoring", "find faults, duplicates and leaks in a data set"),
    "study": ("training", "run the paper's ablations, baselines and seeds"),
    "complexity": ("training", "count parameters and MACs, and measure latency"),
    "export": ("inference", "write a model as ONNX, TorchScript, OpenVINO or a stand-alone bundle"),
    "label": ("inference", "label frames in a browser, 3D Slicer or CVAT, through MONAI Label"),
    "deploy": ("inference", "run the MONAI Deploy application on a folder of DICOM files"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Its module is imported only when it is chosen."""
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(
        prog="paan", description="Polyp segmentation for colonoscopy. For research, not for clinical use."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (home, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = importlib.import_module(f"paan_monai.cli.{home}")
            getattr(module, f"add_{name}")(command)
            command.set_defaults(run=getattr(module, f"run_{name}"))
    args, unknown = parser.parse_known_args(argv)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(map(without_secrets, unknown))}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may lie outside the terminal's encoding
    on_sigterm = signal.signal(signal.SIGTERM, signal.default_int_handler)  # it acts like Ctrl-C
    try:
        return int(args.run(args))
    except (PaanError, OSError) as error:
        print(f"paan {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"paan {args.command}: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
