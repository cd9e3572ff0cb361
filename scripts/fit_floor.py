"""Fit a model's confidence floor and calibration again, on the bundle's validation split, and rewrite its settings.

With --input-size, a convolutional model is served at another size than it was trained at.
"""

import argparse
from dataclasses import replace

from monai.bundle import ConfigParser

from paan_monai.segmentation.settings import find_model
from paan_monai.workflow.configs import config_file
from paan_monai.workflow.handlers.checkpoint import with_figures

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("model")
arguments.add_argument("dataset_dir", metavar="DATA")
arguments.add_argument("--polyp-free", nargs="+", default=[])
arguments.add_argument("--val-dir", nargs="+", default=[])
arguments.add_argument("--val-fraction", type=float, default=0.1)
arguments.add_argument("--input-size", type=int)
options = vars(arguments.parse_args())

model = find_model(options.pop("model"))
size = options.pop("input_size") or model.settings.input_size
parser = ConfigParser()
parser.read_config(config_file("train"))
parser.update(
    {**options, "finetune": str(model.weights), "size": size, "validate#handlers": [], "split#_requires_": None}
)
evaluator = parser.get_parsed_content("validate#evaluator")
evaluator.run()
print(evaluator.state.metrics)
fitted = with_figures(replace(model.settings, input_size=size), evaluator.state.metrics)
fitted.write(model.weights.with_suffix(".json"))
