"""`paan label`."""

import argparse
from pathlib import Path

from paan_monai.cli.arguments import Once, add_device, add_min_confidence


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--studies", required=True, type=Path, metavar="DIR", help="a folder of frames; labels and weights go there too"
    )
    parser.add_argument(
        "--model",
        action=Once,
        help="the model to start from: accurate, fast or a run folder (default: as last fine-tuned here, or accurate)",
    )
    add_min_confidence(parser)
    add_device(parser)
    parser.add_argument("--port", type=int, default=8000, help="on 127.0.0.1 (default: 8000; 0 takes a free one)")


def run(args: argparse.Namespace) -> int:
    from paan_monai.apps.hosts import require_host
    from paan_monai.apps.label.server import serve

    require_host("monailabel", "label")
    serve(args.studies, model=args.model, device=args.device, port=args.port, min_confidence=args.min_confidence)
    return 0
