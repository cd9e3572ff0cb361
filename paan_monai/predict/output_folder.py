"""A folder of predictions, which each run adds to. Its ledger has a record of what each input's files came from.

with open_output(root, find_inputs(paths, root), model.settings, {"masks"}, overwrite=overwrite) as folder:
    for source, name in folder.todo.items():  # without the inputs that are done
        drafts = folder.begin(source)
        write_mask(drafts.path(f"masks/{name}.png"), segment(source).mask)
        folder.publish(drafts)
"""

import hashlib
import itertools
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError, refuse
from paan_monai.files import write_text
from paan_monai.imaging.discovery import stem, suffix
from paan_monai.ledger import STATE, Ledger, checksum, drafting
from paan_monai.reports.review import PAGE
from paan_monai.segmentation.settings import ModelSettings

TABLES = ("findings.csv", "events.csv", "coco.json", "findings.json")
TABLES_WRITTEN = {"tables": "written"}  # the note that ends a run
FILE_FOLDERS = ("masks", "overlays", "probabilities", "uncertainty", "seg", "volumes")  # one file for each input
CLIP_FOLDERS = ("events", "frames")  # one folder for each clip
MODEL_KEYS = ("weights_sha256", "input_size", "threshold", "confidence_floor")
DEFAULT_SETTINGS = {"field_of_view": None, "precision": "auto"}

# An input's ``name``, its ``file`` as given and its absolute ``path``; the checksum of its ``content``; the ``model``
# and ``settings``; the ``kinds`` of output that are done, and their ``files``. One that failed has no kinds.
Record = dict[str, Any]


def frames_file(name: str) -> str:
    """The hidden file with a line of JSON for each of an input's frames, from which the tables are made."""
    return f"{STATE}/frames/{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}.jsonl"


def compact_json(content: Any) -> str:
    return json.dumps(content, separators=(",", ":"), allow_nan=False)


class Drafts(dict[str, Path]):
    """Files being written, by the relative names that they will get, and the ``record`` of their input."""

    _numbers = itertools.count()

    def __init__(self, folder: Path, **record: Any) -> None:
        super().__init__()
        self._folder, self.record = folder, record

    def path(self, name: str) -> Path:
        """Where to write the file that will be called ``name``."""
        self[name] = self._folder / f"{next(self._numbers)}{suffix(name)}"
        return self[name]


class OutputFolder:
    """Get one from ``open_output``. Any thread may write drafts, and one publishes them.

    Attributes:
        names: the name of each of this run's inputs, and ``todo`` that of those that were not done before.
        records: by name, for all the folder's inputs, in the order in which they were added.
        tables: those that were asked for or were there before.
    """

    def __init__(self, ledger: Ledger, scratch: Path, run: Record, tables: Collection[str]) -> None:
        self.root, self.ledger, self.scratch, self.run = ledger.root, ledger, scratch, run
        self.tables = [table for table in TABLES if table in tables or ledger.wrote(table)]
        self.names: dict[Path, str] = {}
        self.todo: dict[Path, str] = {}
        self.records: dict[str, Record] = {}
        for note in ledger.notes:
            if "name" in note:
                self.records[note["name"]] = note
            if note.get("extends") in self.records:
                self._extend(note)
            self.records.pop(note.get("removed", ""), None)

    def begin(self, source: Path) -> Drafts:
        """Call this before reading an input, so that one that changes meanwhile is not taken for done."""
        name, path = self.names[source], str(source.absolute())
        return Drafts(self.scratch, name=name, file=str(source), path=path, content=_content(source))

    def publish(self, drafts: Drafts) -> None:
        """Record an input as done, and add those of its files that the folder lacks."""
        earlier = self._done(drafts.record["name"]) or {"kinds": [], "files": []}
        kept = set(filter(self._holds, earlier["files"]))
        new = {name: draft for name, draft in drafts.items() if name not in kept and draft.exists()}
        kinds = sorted({*self.run["kinds"], *(earlier["kinds"] if kept.issuperset(earlier["files"]) else ())})
        record: Record = earlier | self.run | drafts.record | {"kinds": kinds, "files": sorted({*kept, *new})}
        self.ledger.publish(new, [record])
        self.records[record["name"]] = record

    def start(self, record: Record) -> Record:
        """Record a live source, which is added to with ``extend``, as one of this run's inputs."""
        name, record = record["name"], self.run | record | {"kinds": sorted(self.run["kinds"])}
        self.ledger.publish({}, [record])
        self.names[Path(name)], self.records[name] = name, record
        return record

    def extend(self, name: str, drafts: Drafts, changes: Record) -> None:
        """Add or renew some of a live source's files and ``events``, and make other changes to its record."""
        note = changes | {"extends": name, "files": [file for file in drafts if not self._holds(file)]}
        self.ledger.publish(drafts, [note])
        self._extend(note)

    def _extend(self, note: Record) -> None:
        record = self.records[note["extends"]]
        events = {event["event"]: event for event in (*record["events"], *note.get("events", ()))}
        record["files"] += note["files"]
        record |= note | {"files": record["files"], "events": [events[number] for number in sorted(events)]}
        del record["extends"]

    def record_failure(self, source: Path, error: str) -> None:
        """Record why an input has no results, unless it has some from before."""
        name = self.names[source]
        if not self._done(name):
            self.records[name] = {"name": name, "file": str(source), "kinds": [], "files": [], "error": error}
            self.ledger.publish({}, [self.records[name]])

    def plan(self, names: Mapping[Path, Path], tables: Collection[str], *, overwrite: bool) -> None:
        """Refuse whatever would clash. Then remove what ``overwrite`` gives up, and settle what is left to do."""
        deleted = self._deleted_by_hand()
        done = {name: record for name, record in self.records.items() if record["kinds"] and name not in deleted}
        self._name(names, done)
        replaced = {name for name, record in done.items() if record["model"] != self.run["model"]}
        if overwrite:
            replaced |= done.keys() & self.names.values()
        elif replaced:
            raise InputError(
                f"{self.root}: holds the results of another model. Choose another output folder, or give --overwrite "
                "to remove all of them."
            )
        else:
            refuse(
                [clash for source, name in self.names.items() if (clash := self._clash(source, done.get(name)))],
                f"Choose another output folder than {self.root}, or give --overwrite to replace those results.",
            )
        kept = {name: record for name, record in done.items() if name not in replaced}
        self.todo = {source: name for source, name in self.names.items() if not self._is_whole(kept.get(name))}
        in_the_way = self._in_the_way({file for record in kept.values() for file in record["files"]})
        self.ledger.check(in_the_way, overwrite=overwrite)
        self.ledger.check(tables, overwrite=overwrite or bool(self.ledger.notes))  # or their rows would be lost
        if gone := replaced | deleted:
            self.ledger.publish({}, [{"removed": name} for name in gone])
            files = [file for name in gone for file in self.records.pop(name)["files"]]
            self.ledger.remove([*TABLES, PAGE, *files])
        self.ledger.remove(in_the_way)

    def _done(self, name: str) -> Record | None:
        record = self.records.get(name)
        return record if record and record["kinds"] else None

    def _holds(self, file: str) -> bool:
        return os.path.lexists(f"{self.root}/{file}")

    def _deleted_by_hand(self) -> set[str]:
        """The inputs of which the user has left nothing to be seen, not even a table."""
        if any(map(self._holds, TABLES)):
            return set()
        had_tables = self.ledger.notes[-1:] == [TABLES_WRITTEN]
        shown = {name: set(record["files"]) - {frames_file(name)} for name, record in self.records.items()}
        return {name for name, files in shown.items() if (files or had_tables) and not any(map(self._holds, files))}

    def _name(self, names: Mapping[Path, Path], done: Mapping[str, Record]) -> None:
        """An input keeps the name that it has here, though other company would give it another."""
        wanted = {source: name.as_posix() for source, name in names.items()}
        taken, inside = set(wanted.values()), f"{self.root.resolve()}/"
        known = {record["path"]: name for name, record in done.items() if name not in taken}
        for source, name in wanted.items():
            path = os.path.realpath(source)
            if path.startswith(inside) and path.removeprefix(inside) in self.ledger.checksums:
                raise InputError(f"{source}: is one of the results in {self.root}. Choose another output folder.")
            self.names[source] = name if name in done else known.pop(str(source.absolute()), name)

    def _clash(self, source: Path, record: Record | None) -> str | None:
        if record is None:
            return None
        if "content" in record:
            same = record["content"] == _content(source)
        else:
            same = record["path"] == str(source.absolute()) and source.stat().st_mtime <= record["time"]
        if not same:
            return f"{source}: is not the file that the results named {record['name']} came from ({record['file']})."
        if record["settings"] != self.run["settings"]:
            return f"{source}: was done with other settings, {json.dumps(record['settings'])}."
        return None

    def _is_whole(self, record: Record | None) -> bool:
        return bool(record and {*self.run["kinds"]} <= {*record["kinds"]} and all(map(self._holds, record["files"])))

    def _in_the_way(self, kept: Collection[str]) -> list[str]:
        """Any other file under an output's name counts, whatever its extension: true masks may be JPEG."""
        names, found = set(self.todo.values()), []
        for kind in FILE_FOLDERS + CLIP_FOLDERS:
            for parent, _, files in os.walk(self.root / kind):
                inner, outer = Path(parent).relative_to(self.root / kind), Path(parent).relative_to(self.root)
                for file in files:
                    if (name := f"{outer.as_posix()}/{file}") not in kept and not file.startswith("."):
                        owners = [inner / stem(file)] if kind in FILE_FOLDERS else [inner, inner.parent]
                        if any(owner.as_posix() in names for owner in owners):
                            found.append(name)
        return found


@contextmanager
def open_output(
    root: Path,
    names: Mapping[Path, Path],
    model: ModelSettings,
    kinds: Collection[str],
    settings: Mapping[str, Any] = DEFAULT_SETTINGS,
    tables: Collection[str] = (),
    *,
    overwrite: bool = False,
) -> Iterator[OutputFolder]:
    """Claim ``root`` for a run that makes these ``kinds`` of output, and these ``tables``, for inputs with their names.

    ``settings`` are the options that change a mask, as in ``DEFAULT_SETTINGS``. ``overwrite`` removes
    the results of these inputs, and those of any other model.
    """
    run: Record = {"model": {key: getattr(model, key) for key in MODEL_KEYS}, "kinds": kinds}
    if list(model.calibration) != [1, 0]:
        run["model"]["calibration"] = list(model.calibration)
    if model.classes:
        run["model"]["classes"] = list(model.classes)
    run["settings"] = json.loads(json.dumps(settings))
    scratch = root / STATE / "drafts"
    with drafting(scratch) as ledger:
        if not ledger.notes and ledger.wrote("findings.json"):
            _upgrade(ledger)
        folder = OutputFolder(ledger, scratch, run, tables)
        folder.plan(names, tables, overwrite=overwrite)
        yield folder


def _content(source: Path) -> str | None:
    with suppress(OSError):  # its reader will say why
        return checksum(source)
    return None


def _upgrade(ledger: Ledger) -> None:
    """Make records from the findings of a folder in format 1. It knew its inputs by their paths, not their content."""
    findings = json.loads((ledger.root / "findings.json").read_bytes())
    run = {"precision": findings["model"].pop("precision"), "model": findings["model"], "settings": DEFAULT_SETTINGS}
    run["time"] = (ledger.root / "findings.json").stat().st_mtime
    records = {entry["name"]: entry | {"kinds": [], "files": []} for entry in findings["files"]}
    kinds = {"findings"}
    for file in ledger.checksums:
        kind, _, rest = file.partition("/")
        inner = Path(rest).parent
        owner = {"events": inner, "frames": inner.parent}.get(kind, inner / stem(rest)).as_posix()
        if owner in records:
            records[owner]["files"].append(file)
            kinds.add(inner.name.replace("masks", "frame_masks") if kind == "frames" else kind)
    if "overlays" in kinds and all(frame["frame"] is not None for each in records.values() for frame in each["frames"]):
        kinds.add("masks")  # videos alone have no file to show for them
    hidden = {}
    for name, record in records.items():
        if frames := record.pop("frames"):
            hidden[frames_file(name)] = path = ledger.root / frames_file(name)
            write_text(path, "".join(compact_json(frame) + "\n" for frame in frames))
            record |= run | {"kinds": sorted(kinds), "path": str(Path(record["file"]).absolute())}
            record["files"].append(frames_file(name))
    ledger.publish(hidden, [*records.values(), TABLES_WRITTEN])
