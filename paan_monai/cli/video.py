"""``paan evaluate`` on clips."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from paan_monai.data.videos import Clip, clips_fingerprint
from paan_monai.errors import refuse
from paan_monai.ledger import Results
from paan_monai.reports import report
from paan_monai.reports.tables import to_text
from paan_monai.reports.video import FILES, video_tables, write_video_scores
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.workflow.configs import flag
from paan_monai.workflow.video import evaluate_clips

_SEGMENTER_OPTIONS = ("device", "precision", "tta")


def run_on_clips(args: argparse.Namespace, clips: Sequence[Clip], models: Mapping[str, Any], settings: dict) -> int:
    """``models`` gives each one's weights by name, and ``settings`` are the bundle's that were given."""
    given = {*settings, *(name for name in ("protocol", "compare") if getattr(args, name))}
    unused = sorted(given - {*_SEGMENTER_OPTIONS, "polyp_free", "categories"})
    refuse([f"--{name.replace('_', '-')} is for still images." for name in unused], "Leave it out for clips.")
    results = Results(args.output, FILES, overwrite=args.overwrite)
    page = args.report and Results(args.report, report.FILES, overwrite=args.overwrite)
    options = {name: settings[name] for name in _SEGMENTER_OPTIONS if name in settings}
    options["tta"] = flag("tta", options.get("tta", False))
    fingerprint, scores = clips_fingerprint(clips), []
    for name, weights in models.items():
        segmenter = Segmenter(weights, min_confidence=0, **options)
        floor = segmenter.model.settings.with_floor(args.min_confidence).confidence_floor
        scores.append(evaluate_clips(name, segmenter, clips, floor))
    tables = video_tables(scores)
    with results.writing() as drafts:
        write_video_scores(drafts, scores, tables, fingerprint)
    print(*(to_text(tables[name]) for name in ("scores", "differences") if name in tables), sep="\n\n")
    print(f"Each clip, polyp, false event and floor: {args.output}")
    if page:
        print(f"Report: {report.write_video_report(page, scores, tables, fingerprint)}")
    failed = list(dict.fromkeys(message for model in scores for message in model.failed))
    refuse(failed, "The scores leave these clips out.")
    return 0
