"""The commands that work from the bundle's configs: ``paan train``, ``evaluate``, ``study`` and the like."""

import argparse
import json
import logging
import os
import shlex
from collections.abc import Set
from pathlib import Path
from typing import Any

from paan_monai.cli.arguments import DATA_OPTIONS, SHARED, Once, add_shared, spellings
from paan_monai.data.videos import find_clips
from paan_monai.errors import InputError, PaanError
from paan_monai.ledger import Results
from paan_monai.metrics.protocols import PROTOCOLS
from paan_monai.reports.folders import name_folders
from paan_monai.reports.results import EVALUATION_FILES
from paan_monai.reports.tables import to_text
from paan_monai.segmentation.settings import find_model
from paan_monai.study.grid import OWN_SETTINGS, PAAN, VARIANTS, find_runs
from paan_monai.workflow.configs import RECIPES, plain_settings

_KINDS: dict[type, dict[str, Any]] = {
    bool: {"nargs": "?", "const": True},
    int: {"type": int},
    float: {"type": float},
    list: {"action": "extend", "nargs": "+", "type": Path},
}


def add_overrides(parser: argparse.ArgumentParser, configs: list[str], taken: set[str]) -> None:
    """An option for each plain top-level value of these configs, spelled with hyphens or underscores."""
    group = parser.add_argument_group("the bundle's settings (see docs/training.md)")
    plain = {
        name: value for name, value in plain_settings(*configs).items() if value is not None or name in DATA_OPTIONS
    }
    plain = {name: value for name, value in plain.items() if name not in taken}
    for name, default in ({"device": "auto"} | plain).items():
        option: dict[str, Any] = {"metavar": "DIR" if default == [] else "X", "help": f"default: {json.dumps(default)}"}
        option = SHARED[name] if name in (*DATA_OPTIONS, "classes") else option | _KINDS.get(type(default), {})
        option = {**option, "dest": f"set_{name}", "default": argparse.SUPPRESS}
        group.add_argument(*spellings(name), **option)


def read_overrides(args: argparse.Namespace) -> dict[str, Any]:
    return {name.removeprefix("set_"): value for name, value in vars(args).items() if name.startswith("set_")}


def show_log() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("paan_monai").setLevel(logging.INFO)
    logging.getLogger("ignite").setLevel(logging.CRITICAL)  # it logs each error with a traceback, then raises it
    logging.getLogger("paan_monai.validation").addFilter(lambda record: not record.exc_info)  # so does StatsHandler


def add_train(parser: argparse.ArgumentParser, output: str = "runs/paan", taken: Set[str] = frozenset()) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder with images/ and masks/, a tree, a datalist or an export")
    add("-o", "--output", type=Path, default=Path(output), metavar="RUN", help="default: %(default)s")
    add("--model", action=Once, choices=RECIPES, help="the recipe; default: accurate, or the fine-tuned model's")
    add("--finetune", nargs="?", const=True, metavar="RUN", help="start from the shipped weights, or from a run's")
    add_overrides(parser, ["train"], taken={"output_dir", "finetune", *taken})


def run_train(args: argparse.Namespace) -> int:
    from paan_monai.workflow.launch import train

    show_log()
    train(args.data, args.output, model=args.model, finetune=args.finetune, **read_overrides(args))
    return 0


def add_folds(parser: argparse.ArgumentParser) -> None:
    add_train(parser, "runs/folds", taken={"fold", "resume"})
    parser.add_argument("--protocol", choices=PROTOCOLS, default="fixed", help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="folds at a time; default: %(default)s")


def run_folds(args: argparse.Namespace) -> int:
    from paan_monai.study import folds

    show_log()
    options = read_overrides(args) | ({"finetune": args.finetune} if args.finetune else {})
    runs, table = folds.run_folds(
        args.data, args.output, recipe=args.model, protocol=args.protocol, jobs=args.jobs, **options
    )
    print(f"{to_text(table)}\n\nScores and report: {args.output / folds.OUT_OF_FOLD}")
    print("To predict with the ensemble:", shlex.join(part for run in runs for part in ("--model", str(run.folder))))
    return 0


def add_evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "a folder with images/ and masks/, a tree, a datalist or an export; or clips with masks or boxes"
    add("data", type=Path, nargs="?", metavar="DATA", help=text)
    add("-o", "--output", type=Path, default=Path("runs/evaluation"), metavar="OUT", help="default: %(default)s")
    add("--model", action="append", help="accurate (the default), fast or a run folder; may be repeated")
    add("--ensemble", action="store_true", help="score the models' average, and not each of them")
    add("--protocol", action="append", choices=PROTOCOLS, help="default: fixed; may be repeated")
    add("--compare", action="append", type=Path, default=[], metavar="DIR", help="another model's maps, for the report")
    add("--frame-rate", type=float, metavar="N", help="score each folder of frames as a clip of N frames a second")
    add("--sparse-labels", action="store_true", help="in a clip, a frame without a mask or VOC file has no polyp")
    add_shared(parser, "report", "min_confidence", "overwrite")
    add_overrides(parser, ["inference", "evaluate"], taken={"output_dir", "model", "protocol", "overwrite"})


def run_evaluate(args: argparse.Namespace) -> int:
    from paan_monai.reports.report import FILES, report_folders

    if args.compare and not args.report:
        raise InputError("--compare needs --report DIR")
    given = list(dict.fromkeys(args.model or ["accurate"]))
    weights: list[Any] = [find_model(model).weights for model in given]
    names = list(name_folders([Path(model) for model in given]))
    if args.ensemble:
        weights, names = [weights], [" + ".join(names)]
    show_log()
    settings = read_overrides(args)
    labels = {"sparse": args.sparse_labels, "categories": settings.get("categories", [])}
    of_frames = "fold" in settings  # folds are made of still frames
    if clips := not of_frames and find_clips(args.data, settings.get("polyp_free", []), args.frame_rate, **labels):
        from paan_monai.cli.video import run_on_clips

        return run_on_clips(args, clips, dict(zip(names, weights, strict=True)), settings)
    if args.data is None or args.sparse_labels:
        raise InputError("--sparse-labels is for clips." if args.data else "give DATA, or clips with --polyp-free.")
    folders = {name: args.output / name if len(names) > 1 else args.output for name in names}
    for folder in folders.values():  # each refuses a clash, before any work
        Results(folder, EVALUATION_FILES, overwrite=args.overwrite)
    if args.report:
        Results(args.report, FILES, overwrite=args.overwrite)
    from paan_monai.workflow.launch import evaluate

    overrides = {"protocol": args.protocol or "fixed", "save_maps": bool(args.report), **settings}
    overrides |= {"min_confidence": args.min_confidence, "overwrite": args.overwrite}
    for model, (name, folder) in zip(weights, folders.items(), strict=True):
        evaluate(args.data, folder, model=model, model_name=name, **overrides)
    if args.report and os.environ.get("RANK", "0") == "0":
        print(f"Report: {report_folders(args.report, folders, args.compare, overwrite=args.overwrite)}")
    return 0


def add_study(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, nargs="?", metavar="DATA", help="a benchmark tree, or a datalist with a test set")
    add("-o", "--output", type=Path, default=Path("runs/study"), metavar="OUT", help="default: %(default)s")
    add("--model", action=Once, choices=RECIPES, default="fast", help="the recipe; default: %(default)s")
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS), help="the networks; default: all")
    add("--seeds", type=int, default=5, metavar="N", help="runs of PAAN; default: %(default)s")
    add("--other-seeds", type=int, default=1, metavar="N", help="runs of each other network; default: %(default)s")
    add("--protocol", choices=PROTOCOLS, default="fixed", help="default: %(default)s")
    add("--jobs", type=int, default=1, metavar="N", help="runs at a time; default: %(default)s")
    add("--tables-only", action="store_true", help="run nothing, and write the tables and figure of what OUT holds")
    add_overrides(parser, ["train"], taken=OWN_SETTINGS)


def run_study(args: argparse.Namespace) -> int:
    from paan_monai.study import conduct, report

    show_log()
    failures = []
    if not args.tables_only:
        if args.data is None:
            raise InputError("DATA is missing. Only --tables-only does without it.")
        grid = {name: getattr(args, name) for name in ("variants", "seeds", "other_seeds", "protocol", "jobs")}
        failures = conduct.run_study(args.data, args.output, recipe=args.model, **grid, **read_overrides(args))
    if not failures or find_runs(args.output, args.protocol):
        for table in report.write_report(args.output, args.protocol):
            print(f"\n{table.title}\n{to_text(table)}")
        print(f"\nTables: {args.output / report.TABLES}")
    if failures:
        raise PaanError("\n".join(["not every run finished. The same command continues them.", *failures]))
    return 0


def add_complexity(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", action="append", help="accurate, fast, paper or a run folder; may be repeated; default: the three")
    add("--variants", nargs="+", choices=VARIANTS, default=[PAAN], help="the study's networks; default: paan")
    add("--repeats", type=int, default=20, metavar="N", help="timed passes, or 0 to count only; default: %(default)s")
    add("-o", "--output", type=Path, metavar="DIR", help="also write table2 as text, CSV, Markdown and LaTeX")
    add_shared(parser, "device", "overwrite")


def run_complexity(args: argparse.Namespace) -> int:
    from paan_monai.study.complexity import complexity_table
    from paan_monai.study.report import table_files, write_table

    results = args.output and Results(args.output, table_files("table2"), overwrite=args.overwrite)
    models = args.model or list(RECIPES)
    table = complexity_table(models, args.variants, device=args.device, repeats=args.repeats)
    print(to_text(table))
    if results:
        with results.writing() as drafts:
            write_table(table, drafts / "table2")
    return 0
