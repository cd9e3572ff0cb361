"""The training handlers that MONAI lacks."""

from paan_monai.workflow.handlers.checkpoint import Checkpoint
from paan_monai.workflow.handlers.progress import Board, Progress, ValidationPictures
from paan_monai.workflow.handlers.teaching import Teach
from paan_monai.workflow.handlers.updates import EMA, ClipGradients, SeedEachEpoch, UseLoss
