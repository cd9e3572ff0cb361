"""Reading back what a run wrote."""

import csv
import json


def files(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name for name in names if not name.startswith(".paan/")}


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files(folder)}


def identities(folder):
    """What changes when a result is written anew, even with the same content."""
    states = {name: (folder / name).stat() for name in files(folder) - TABLES - {"coco.json"}}
    return {name: (state.st_ino, state.st_mtime_ns) for name, state in states.items()}


def rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        table = list(csv.DictReader(stream))
    assert all(None not in row and None not in row.values() for row in table)
    return table


def findings(folder):
    return json.loads((folder / "findings.json").read_bytes())


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


TABLES = {"findings.csv", "findings.json", "events.csv", "index.html"}
