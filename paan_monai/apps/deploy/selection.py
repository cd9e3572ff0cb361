"""Sorting a folder's DICOM files into endoscopy and the rest, by their headers alone, and listing the rest."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pydicom
from pydicom import uid

from paan_monai.errors import InputError
from paan_monai.files import versioned_json, write_json
from paan_monai.imaging.discovery import output_names, suffix
from paan_monai.imaging.formats import DICOM_SUFFIXES, format_of
from paan_monai.imaging.readers.dicom import private_tags
from paan_monai.ledger import Ledger, Results

REPORT, FORMAT_VERSION = "passed_over.json", 1
ENDOSCOPY_CLASSES = (uid.VLEndoscopicImageStorage, uid.VideoEndoscopicImageStorage)
_TAGS = ["SOPClassUID", "Modality", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription"]
_NOT_IMAGES = ("1.2.840.10008.5.1.4.1.1.88.", "1.2.840.10008.5.1.4.1.1.104.")  # reports, and documents such as PDF


@dataclass
class Series:
    """A series that is not endoscopy. ``files`` are relative to the input folder."""

    modality: str
    number: str
    description: str
    files: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        more = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return f"series {self.number or '?'} {self.description!r} ({self.modality or '?'}): {self.files[0]}{more}"


@dataclass
class Selection:
    """``endoscopy`` maps each file to the name of its outputs. ``failures`` are messages about unreadable files.

    ``unread`` counts hidden files, earlier results and the like, by kind.
    """

    endoscopy: dict[Path, Path] = field(default_factory=dict)
    passed_over: list[Series] = field(default_factory=list)
    not_dicom: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unread: Counter[str] = field(default_factory=Counter)


def select_endoscopy(folder: Path, exclude: Path | None = None) -> Selection:
    """Take the images and clips whose modality is ES or whose class is endoscopic, whatever their files are called."""
    selection = Selection()
    others: dict[tuple[str, ...], Series] = {}
    every_suffix = {suffix(path) for path in folder.rglob("*")} | {"", *DICOM_SUFFIXES}
    for path, name in output_names([folder], every_suffix, exclude, selection.unread).items():
        relative = path.relative_to(folder).as_posix()
        try:
            if not _is_dicom(path):
                selection.not_dicom.append(relative)
                continue
            sop_class, modality, series, number, description = _read_tags(path)
        except InputError as error:
            selection.failures.append(str(error))
            continue
        if sop_class in ENDOSCOPY_CLASSES or (modality == "ES" and not sop_class.startswith(_NOT_IMAGES)):
            selection.endoscopy[path] = name
        else:
            others.setdefault((series, modality), Series(modality, number, description)).files.append(relative)
    selection.passed_over = list(others.values())
    return selection


def reserve_report(output: Path) -> Results:
    """Refuse a ``passed_over.json`` that is the user's. It is a table of the whole folder, so ours is added to."""
    ledger = Ledger(output)
    if ledger.checksums and REPORT not in ledger.checksums and (output / REPORT).exists():
        _read_report(output / REPORT)  # a ledger in format 1 did not list it
        ledger.publish({REPORT: output / REPORT})
    return Results(output, [REPORT], overwrite=True)


def write_report(report: Results, folder: Path, selection: Selection) -> None:
    """Add what was passed over in ``folder`` to what earlier runs passed over."""
    with report.writing() as drafts:
        earlier = _read_report(report.root / REPORT) if (report.root / REPORT).exists() else Selection()
        files = {file for series in selection.passed_over for file in series.files}
        series = [each for each in earlier.passed_over if not files.issuperset(each.files)] + selection.passed_over
        damaged = [message for message in earlier.failures if not message.startswith(f"{folder}/")]
        content = {
            "format_version": FORMAT_VERSION,
            "series": list(map(asdict, series)),
            "not_dicom": list(dict.fromkeys(earlier.not_dicom + selection.not_dicom)),
            "damaged": list(dict.fromkeys(damaged + selection.failures)),
        }
        write_json(drafts / REPORT, content)


def _read_report(path: Path) -> Selection:
    with versioned_json(path, FORMAT_VERSION, "what was passed over", "Move it, or choose another output.") as content:
        return Selection({}, [Series(**each) for each in content["series"]], content["not_dicom"], content["damaged"])


def _is_dicom(path: Path) -> bool:
    """A file that should be DICOM and is not raises: one named so, or an empty or locked one without an extension."""
    try:
        kind = format_of(path)
    except InputError as error:
        unopened = not suffix(path) and (isinstance(error.__context__, OSError) or not path.stat().st_size)
        if suffix(path) in DICOM_SUFFIXES or unopened:
            raise
        return False
    if kind != "DICOM" and suffix(path) in DICOM_SUFFIXES:
        raise InputError(f"{path}: is {kind}, not DICOM, whatever its name says. Give it to `paan predict`.")
    return kind == "DICOM"


def _read_tags(path: Path) -> list[str]:
    with private_tags(path):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=_TAGS)
        tags = [str(header.get(keyword) or "").strip() for keyword in _TAGS]
    if not any(tags[1:3]):
        raise InputError(f"{path}: the DICOM file names no modality and no series. It may be truncated; copy it again.")
    return tags
