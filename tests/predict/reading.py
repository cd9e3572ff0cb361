"""Reading back what a run wrote."""

import csv
import json


def files(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name for name in names if name not in (".paan/lock", ".paan/ledger.jsonl")}


def rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        table = list(csv.DictReader(stream))
    assert all(None not in row and None not in row.values() for row in table)
    return table


def findings(folder):
    return json.loads((folder / "findings.json").read_bytes())


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


TABLES = {"findings.csv", "findings.json", "events.csv"}
