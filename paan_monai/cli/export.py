"""`paan export`."""

import argparse
from pathlib import Path

from paan_monai.cli.arguments import add_model, add_overwrite
from paan_monai.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", required=True, choices=("onnx", "torchscript", "openvino", "bundle"))
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="PATH",
        help="a .onnx, .ts or .xml file; for a bundle, a new folder",
    )
    add_model(parser)
    add_overwrite(parser)
    parser.add_argument("--weights-url", metavar="URL", help="for a bundle: where its weights will be, if over 25 MB")


def run(args: argparse.Namespace) -> int:
    from paan_monai.segmentation.settings import find_model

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
