"""Write the results tables into the model card and the README, between their <!-- NAME --> and <!-- end --> marks.

TEST and VALIDATION are the output folders of the model card's two `paan evaluate` commands.
"""

import argparse
import re
from pathlib import Path

from paan_monai.metrics.operating_point import calibration_error, fit, judge
from paan_monai.metrics.scores import summarise
from paan_monai.reports import published, sections
from paan_monai.reports.folders import Truth, pair_predictions
from paan_monai.reports.records import read_evaluation, score_source
from paan_monai.reports.tables import Table, to_markdown
from paan_monai.segmentation.settings import SHIPPED_MODELS

ROOT = Path(__file__).parents[1]
SETS = ["Kvasir", "CVC-ClinicDB", "CVC-ColonDB", "CVC-300"]
CLINICS = ["PolypGen-C4", "PolypGen-C6"]
FEDNET = "FeDNet's maps"

parser = argparse.ArgumentParser(description=__doc__)
for argument in ("test", "validation", "fednet"):
    parser.add_argument(argument, type=Path, metavar=argument.upper())
args = parser.parse_args()

tested, validated = (
    [read_evaluation(name, folder / name)[0] for name in SHIPPED_MODELS] for folder in (args.test, args.validation)
)
truths: dict = {}
for case in tested[0].cases:
    truths.setdefault(case.test_set, {})[case.name] = Truth(case.truth, case.image, case.group)
fednet = pair_predictions(FEDNET, args.fednet, truths, "")
for source in (*tested, fednet, *validated):
    score_source(source, ["fixed"], details=True)
sets, clinics = sections.group_by_set([*tested, fednet]), sections.group_by_set(validated)


def candidates(source, *names):
    return [case.candidates for case in source.cases if case.test_set in names or not names]


def columns(table, *titles, keep=lambda row: True):
    places = [table.header.index(title) for title in titles]
    rows = [[row[place] for place in places] for row in table.rows if keep(row)]
    return Table("", list(titles), labels=sum(place < table.labels for place in places), rows=rows)


headline = Table("", ["Dice", *SETS, "False alarms"], labels=1)
held_out = Table("", ["Dice", *CLINICS, "False alarms"], labels=1)
for table, sources, names in ((headline, tested, SETS), (held_out, validated, CLINICS)):
    for source in sources:
        for label, settings in (("", source.settings), (", outline alone", source.settings.with_floor(0))):
            dices = [judge(candidates(source, name), settings)["dice"] for name in names]
            table.rows.append([source.name + label, *dices, f"{judge(candidates(source), settings)['alarms']:.1%}"])
headline.rows.append([FEDNET, *(summarise(one.scores["fixed"] for one in sets[n][FEDNET]).dice for n in SETS), None])
for method in ("PraNet", "PAAN"):
    headline.rows.append([f"{method}, published", *(published.ROWS[name][method][0] for name in SETS), None])

paired = Table("", ["Dice minus FeDNet's", *SETS], labels=1)
differences = {tuple(row[:3]): row[5] for row in sections.difference_table(sets, ["fixed"]).rows}
paired.rows = [[model, *(differences[name, model, FEDNET] for name in SETS)] for model in SHIPPED_MODELS]

curve = sections.floor_curves(sets, tested)[0]
curve.rows += sections.floor_curves(clinics, validated)[0].rows
rates = [title for title in curve.header if title.startswith("At ")]

calibration = Table("", ["Calibration error", *(f"On {name}" for name in CLINICS)], labels=1)
for source in validated:
    fitting = ([case.candidates for case in source.cases if case.test_set != name] for name in CLINICS)
    errors = map(
        calibration_error, (candidates(source, n) for n in CLINICS), (fit(f, source.settings) for f in fitting)
    )
    calibration.rows.append([source.name, *errors])

ours = {"keep": lambda row: row[1] in SHIPPED_MODELS}
scores, sizes = sections.main_table(sets, ["fixed"]), sections.size_table(sets | clinics)
tables = {
    "headline": headline,
    "validation": held_out,
    "paired": paired,
    "curve": columns(curve, "Test set", "Model", "Sensitivity", *rates, "Calibration error"),
    "calibration": calibration,
    "scores": columns(scores, "Test set", "Model", *scores.header[4:], **ours),
    "sizes": columns(sizes, "Test set", "Model", *sizes.header[3::2], **ours),
}
for name in ("scores", "sizes"):
    tables[name].rows = [[getattr(cell, "value", cell) for cell in row] for row in tables[name].rows]

for page in (ROOT / "README.md", ROOT / "bundle/docs/README.md"):
    text = re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda mark: f"<!-- {mark[1]} -->\n\n{to_markdown(tables[mark[1]]).split(chr(10), 2)[2]}\n<!-- end -->",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, "utf-8")
