"""Tables 1, 2, 3 and 6 of the PAAN paper (MIDL 2024, PMLR 250). No figure here was measured by this project."""

import re

from paan_monai.imaging.discovery import natural_key

TEST_SETS = {"Kvasir": 100, "CVC-ClinicDB": 62, "ETIS": 196, "CVC-ColonDB": 380, "CVC-300": 60}  # with their sizes
COLUMNS = ("dice", "iou", "mae", "weighted_f", "s_measure", "e_mean")
ROWS = {
    "Kvasir": {
        "U-Net": (0.818, 0.746, 0.055, 0.794, 0.858, 0.893),
        "U-Net++": (0.821, 0.743, 0.048, 0.808, 0.862, 0.910),
        "ResUNet++": (0.807, 0.727, 0.052, 0.777, 0.840, 0.882),
        "PraNet": (0.898, 0.840, 0.030, 0.885, 0.915, 0.948),
        "UACANet-S": (0.905, 0.852, 0.026, 0.897, 0.914, 0.948),
        "UACANet-L": (0.912, 0.859, 0.025, 0.902, 0.917, 0.955),
        "CaraNet": (0.918, 0.865, 0.023, 0.909, 0.929, 0.968),
        "FAPN": (0.913, 0.865, 0.023, 0.908, 0.922, 0.952),
        "PAAN": (0.942, 0.897, 0.015, 0.936, 0.942, 0.977),
    },
    "CVC-ClinicDB": {
        "U-Net": (0.823, 0.755, 0.019, 0.811, 0.889, 0.954),
        "U-Net++": (0.794, 0.729, 0.022, 0.785, 0.873, 0.931),
        "ResUNet++": (0.846, 0.786, 0.014, 0.840, 0.891, 0.939),
        "PraNet": (0.899, 0.849, 0.009, 0.896, 0.936, 0.979),
        "UACANet-S": (0.916, 0.870, 0.009, 0.917, 0.940, 0.965),
        "UACANet-L": (0.926, 0.880, 0.006, 0.928, 0.943, 0.974),
        "FAPN": (0.931, 0.879, 0.008, 0.929, 0.941, 0.983),
        "PAAN": (0.934, 0.884, 0.007, 0.932, 0.946, 0.985),
    },
    "ETIS": {
        "U-Net": (0.398, 0.335, 0.036, 0.366, 0.684, 0.740),
        "U-Net++": (0.401, 0.344, 0.035, 0.390, 0.683, 0.776),
        "ResUNet++": (0.337, 0.271, 0.044, 0.313, 0.622, 0.636),
        "PraNet": (0.628, 0.567, 0.031, 0.600, 0.794, 0.841),
        "UACANet-S": (0.694, 0.615, 0.023, 0.650, 0.815, 0.848),
        "UACANet-L": (0.766, 0.689, 0.012, 0.740, 0.859, 0.903),
        "CaraNet": (0.747, 0.672, 0.017, 0.709, 0.868, 0.894),
        "FAPN": (0.780, 0.715, 0.012, 0.757, 0.870, 0.910),
        "PAAN": (0.813, 0.734, 0.010, 0.789, 0.882, 0.938),
    },
    "CVC-ColonDB": {
        "U-Net": (0.512, 0.444, 0.061, 0.498, 0.712, 0.776),
        "U-Net++": (0.483, 0.410, 0.064, 0.467, 0.691, 0.760),
        "ResUNet++": (0.588, 0.497, 0.058, 0.551, 0.729, 0.772),
        "PraNet": (0.709, 0.640, 0.045, 0.696, 0.819, 0.869),
        "UACANet-S": (0.783, 0.704, 0.034, 0.772, 0.848, 0.894),
        "UACANet-L": (0.751, 0.678, 0.039, 0.746, 0.835, 0.875),
        "CaraNet": (0.773, 0.689, 0.042, 0.729, 0.853, 0.902),
        "FAPN": (0.785, 0.706, 0.033, 0.777, 0.849, 0.890),
        "PAAN": (0.786, 0.716, 0.033, 0.783, 0.854, 0.894),
    },
    "CVC-300": {
        "U-Net": (0.710, 0.627, 0.022, 0.684, 0.843, 0.876),
        "U-Net++": (0.707, 0.624, 0.018, 0.687, 0.839, 0.898),
        "ResUNet++": (0.687, 0.598, 0.022, 0.650, 0.811, 0.816),
        "PraNet": (0.871, 0.797, 0.010, 0.843, 0.925, 0.972),
        "UACANet-S": (0.902, 0.837, 0.006, 0.886, 0.934, 0.974),
        "UACANet-L": (0.910, 0.849, 0.005, 0.901, 0.937, 0.977),
        "CaraNet": (0.903, 0.838, 0.007, 0.887, 0.940, 0.989),
        "FAPN": (0.910, 0.849, 0.005, 0.896, 0.939, 0.975),
        "PAAN": (0.926, 0.869, 0.004, 0.921, 0.948, 0.990),
    },
}
# The paper's text repeats values in these columns; docs/reports.md says how each was read.
DOUBTFUL = {
    ("Kvasir", "FAPN", "iou"),
    ("CVC-ColonDB", "FAPN", "mae"),
    ("CVC-ColonDB", "FAPN", "s_measure"),
    ("CVC-ColonDB", "PAAN", "dice"),
    ("CVC-300", "FAPN", "iou"),
    ("CVC-300", "PAAN", "iou"),
}
NOTES = (
    "Rows marked published are from Table 1 of the PAAN paper (MIDL 2024) and were not measured here. The paper names "
    "no protocol, and the protocol alone moves Dice by up to 0.04.",
    "The shipped models (accurate, fast) were also trained on polyp-free frames, which are not in the 1450 training "
    "images of the published rows.",
    "PraNet's published row holds E max under E mean, and on CVC-ColonDB it covers 359 of the 380 frames.",
    "A question mark follows a figure that is garbled in the paper's text as we have it. Check it before quoting it.",
)
# Table 2: millions of parameters, and billions of MACs.
COMPLEXITY = {
    "UACANet-S": (26.9, 12.04),
    "UACANet-L": (69.16, 59.57),
    "CaraNet": (46.64, 21.7),
    "FAPN": (35.61, 27.02),
    "PAAN": (33.72, 20.94),
}
# Table 3, which Appendix C repeats as Table 4: Dice, IoU and MAE. Its PAAN rows are those of Table 1.
ABLATIONS = {
    "Kvasir": {"w/o PFD-e": (0.858, 0.785, 0.036), "w/o PFD": (0.873, 0.808, 0.035), "w/o ESA": (0.895, 0.873, 0.023)},
    "CVC-ClinicDB": {
        "w/o PFD-e": (0.786, 0.697, 0.029),
        "w/o PFD": (0.851, 0.779, 0.022),
        "w/o ESA": (0.816, 0.746, 0.022),
    },
    "ETIS": {"w/o PFD-e": (0.697, 0.591, 0.016), "w/o PFD": (0.725, 0.644, 0.039), "w/o ESA": (0.743, 0.655, 0.012)},
    "CVC-ColonDB": {
        "w/o PFD-e": (0.669, 0.579, 0.043),
        "w/o PFD": (0.722, 0.644, 0.039),
        "w/o ESA": (0.719, 0.646, 0.039),
    },
    "CVC-300": {"w/o PFD-e": (0.869, 0.784, 0.008), "w/o PFD": (0.898, 0.831, 0.006), "w/o ESA": (0.893, 0.825, 0.006)},
}
# Table 6: the mean and the standard deviation over five seeds, in the columns of Table 1. The paper's text heads its
# second column mDice as well; the values are those of IoU.
SEEDS = {
    "Kvasir": ((0.9395, 0.8955, 0.0156, 0.9330, 0.9401, 0.9758), (0.0043, 0.0031, 0.0022, 0.0046, 0.0031, 0.0038)),
    "CVC-ClinicDB": (
        (0.9322, 0.8819, 0.0079, 0.9297, 0.9433, 0.9818),
        (0.0036, 0.0044, 0.0019, 0.0041, 0.0049, 0.0041),
    ),
    "ETIS": ((0.8102, 0.7311, 0.0102, 0.7860, 0.8797, 0.9344), (0.0052, 0.0077, 0.0019, 0.0072, 0.0042, 0.0051)),
    "CVC-ColonDB": ((0.7837, 0.7129, 0.0336, 0.7811, 0.8522, 0.8928), (0.0047, 0.0089, 0.0009, 0.0048, 0.0030, 0.0041)),
    "CVC-300": ((0.9236, 0.8658, 0.0044, 0.9180, 0.9454, 0.9901), (0.0044, 0.0051, 0.0004, 0.0067, 0.0038, 0.0023)),
}


def published_scores(test_set: str | None, model: str) -> tuple[float, ...] | None:
    """Dice, IoU and MAE from Table 1 or 3, by the paper's names."""
    row = (ROWS[test_set] | ABLATIONS[test_set]).get(model) if test_set else None
    return row and row[:3]


def paper_name(test_set: str) -> str | None:
    """What the paper calls a test set, or None if it is not one of its five."""
    key = _letters(test_set).removesuffix("laribpolypdb").removesuffix("larib")
    return next((name for name in TEST_SETS if _letters(name) == key), None)


def table_order(test_set: str) -> tuple:
    """A sort key that puts the paper's sets first, in its order."""
    return [*TEST_SETS, None].index(paper_name(test_set)), natural_key(test_set)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
