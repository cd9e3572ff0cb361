"""Cross-validation: a study with one run for each fold, and the scores of all folds together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from paan_monai.data.folds import Fold, make_folds
from paan_monai.data.layouts import find_data
from paan_monai.data.splits import fingerprint
from paan_monai.errors import at_least, refuse
from paan_monai.files import write_json
from paan_monai.ledger import Results
from paan_monai.metrics.protocols import check_protocol
from paan_monai.reports import report
from paan_monai.reports.records import MapSource, read_evaluation, score_source
from paan_monai.reports.results import PER_IMAGE, SCORES, collect, summary_table, write_per_image
from paan_monai.reports.tables import Table
from paan_monai.study.conduct import claim_study, run_missing
from paan_monai.study.grid import PAAN, Run, describe_budget
from paan_monai.workflow.configs import folders, names, plain_settings

OUT_OF_FOLD = "out-of-fold"
OWN_SETTINGS = {"model", "resume", "output_dir", "dataset_dir", "fold"}


def run_folds(
    data: Path, root: Path, *, recipe: str | None = None, protocol: str = "fixed", jobs: int = 1, **overrides: Any
) -> tuple[list[Run], Table]:
    """Train and score each fold that ``root`` has no scores for, and write the scores of all in ``out-of-fold``.

    ``overrides`` are settings of train.json, ``folds`` and ``fold_by`` among them. Returns the runs and the table.
    """
    at_least(1, whole=True, jobs=jobs)
    check_protocol(protocol)
    found = find_data(data, folders(overrides.get("polyp_free")), names(overrides.get("categories")))
    folds = make_folds(found.training, overrides.get("folds", 0), overrides.get("fold_by", "group"))
    tuning = plain_settings("finetune") if overrides.get("finetune") else {}
    held = replace(found, tests={fold.name: fold.samples for fold in folds.values()})
    budget = describe_budget(recipe or "accurate", tuning | overrides, held, OWN_SETTINGS)
    seed = overrides.pop("seed", budget["seed"])
    job = {"data": data, "recipe": recipe, "protocol": protocol, "overrides": overrides}
    runs = [Run(root.absolute(), PAAN, seed, number) for number in folds]
    with claim_study(root, budget | {"recipe": recipe}, examples={}):
        scores = Results(root / OUT_OF_FOLD, (PER_IMAGE, SCORES), overwrite=True)
        page = Results(root / OUT_OF_FOLD, report.FILES, overwrite=True)
        refuse(run_missing(runs, job, jobs), "Not every fold finished. The same command continues them.")
        return runs, _write_scores(scores, page, runs, folds, protocol)


def _write_scores(
    scores: Results, page: Results, runs: Sequence[Run], folds: Mapping[int, Fold], protocol: str
) -> Table:
    """Each frame is scored by the one model that never saw it."""
    frames = {sample.name: sample for fold in folds.values() for sample in fold.samples}
    source = MapSource(name=PAAN, fingerprint=fingerprint(**{fold.name: fold.samples for fold in folds.values()}))
    for case in (case for run in runs for case in read_evaluation(PAAN, run.scores(protocol).parent)[0].cases):
        if sample := frames.get(case.name):  # the data may have moved
            case = replace(case, image=sample.image, truth=sample.mask)
        source.cases.append(replace(case, candidates=None))  # each model has a confidence floor of its own
    score_source(source, [protocol], details=True)
    refuse(source.failed, "Delete the test folders of these folds, and give the same command again.")
    cases = [replace(case, test_set=OUT_OF_FOLD) for case in source.cases]
    pooled = replace(source, cases=cases, records=[replace(each, test_set=OUT_OF_FOLD) for each in source.records])
    content = collect([source, pooled], [protocol])
    with scores.writing() as drafts:
        write_per_image(drafts / PER_IMAGE, [source], [protocol])
        write_json(drafts / SCORES, content)
    report.write_report(page, [pooled], [protocol])
    return summary_table(content)
