"""The container's entry point: `paan deploy` behind the App SDK's -i, -o and -m, or its HOLOSCAN_* variables."""

import sys
from pathlib import Path

from monai.deploy.core import RuntimeEnv, parse_args

from paan_monai.cli.main import main

args, container = parse_args(), RuntimeEnv()
model, place = args.model or "accurate", Path(container.model)
if not args.model and place.is_file():
    model = place
elif not args.model and (packaged := [path for path in place.rglob("*") if path.is_file()]):
    weights = [path for path in packaged if path.suffix == ".pt" and path.with_suffix(".json") in packaged]
    if len(weights) != 1:
        sys.exit(
            f"{place}: holds {len(weights)} models, and one is needed. Package one NAME.pt with its "
            "NAME.json, or name one with -m."
        )
    model = weights[0]
print(f"Model: {model}", flush=True)
folders = [str(args.input or container.input), "--output", str(args.output or container.output)]
sys.exit(main(["deploy", *folders, "--model", str(model)]))
