"""DICOM Segmentation objects for endoscopy, which has no Frame of Reference.

Each stored frame refers to its source instance and frame number, and no position, orientation or spacing is made up.
"""

import shutil
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid

from paan_monai import __version__
from paan_monai.errors import InputError
from paan_monai.files import atomic_write
from paan_monai.imaging.clips import AddMask, one_mask_a_frame, write_all
from paan_monai.imaging.formats import format_of
from paan_monai.imaging.readers.dicom import open_source, private_tags, read_header
from paan_monai.imaging.source import Source

_MAX_BYTES = 0xFFFFFFFE  # DICOM's limit on one value
_REFERENCE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# What an archive needs to file the SEG with its study. The first group must be there even when it is empty.
_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientOrientation"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
_OPTIONAL = (
    *("IssuerOfPatientID", "StudyDescription", "BodyPartExamined"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("LossyImageCompressionRatio", "LossyImageCompressionMethod"),
)


def write_seg(
    source: str | Path, masks: np.ndarray | Iterable[np.ndarray], path: str | Path, *, model: str = "PAAN"
) -> None:
    """Write a binary SEG from one (H, W) bool mask for each frame of a DICOM file. Empty frames are left out."""
    write_all(seg_writer(source, path, model=model), masks)


@contextmanager
def seg_writer(
    source: str | Path, path: str | Path, *, model: str = "PAAN", classes: Sequence[str] = ()
) -> Iterator[AddMask]:
    """Like ``write_seg``, but yields a function that takes the masks one at a time and keeps them on disk.

    With ``classes`` it takes class maps, and each class is a segment.
    """
    source, path = Path(source), Path(path)
    if format_of(source) != "DICOM":
        raise InputError(f"{source}: is not DICOM, so a DICOM SEG cannot refer to it.")
    opened, (header, _) = open_source(source, "DICOM"), read_header(source)
    with private_tags(source):
        missing = [keyword for keyword in _REFERENCE if not header.get(keyword)]
        shape, count = (header.Rows, header.Columns), int(header.get("NumberOfFrames") or 1)
    if missing:
        raise InputError(f"{source}: has no {missing[0]}, so a DICOM SEG cannot refer to it. Export it again.")
    mismatch = f"{source}: its video has another size or more frames than its header, so has no SEG. Export it again."
    if opened.shape != shape:
        raise InputError(mismatch)
    numbers: list[tuple[int, int]] = []
    spare = np.zeros(0, bool)  # frames follow each other bit by bit, not byte by byte
    with atomic_write(path) as partial, tempfile.TemporaryFile(dir=partial.parent) as pixels:

        def store(number: int, mask: np.ndarray) -> None:
            if opened.video and number >= count:
                raise InputError(mismatch)
            for segment in range(1, max(len(classes), 1) + 1):
                store_segment(number + 1, segment, mask == segment if classes else np.asarray(mask, bool))

        def store_segment(number: int, segment: int, mask: np.ndarray) -> None:
            nonlocal spare
            if not mask.any():
                return
            if (len(numbers) + 1) * mask.size > _MAX_BYTES * 8:
                raise InputError(f"{source}: its masks are over the 4 GB that a DICOM SEG holds. Cut the clip.")
            bits = np.concatenate([spare, mask.ravel()])
            bits, spare = np.split(bits, [bits.size - bits.size % 8])
            pixels.write(np.packbits(bits, bitorder="little").tobytes())
            numbers.append((number, segment))

        with one_mask_a_frame(opened, path, store) as add:
            yield add
        numbers = numbers or [(1, 1)]  # a SEG needs a frame, even where nothing was found
        size = -(-len(numbers) * opened.shape[0] * opened.shape[1] // 16) * 2
        pixels.write(np.packbits(spare, bitorder="little").tobytes())
        pixels.write(bytes(size - pixels.tell()))
        pixels.seek(0)
        with private_tags(source):
            seg = _segmentation(header, opened, numbers, model, classes)
        with partial.open("wb") as file:
            # pydicom 2 and 3 name the option for a complete file header differently.
            conform = {"enforce_file_format": True} if hasattr(pydicom, "pixels") else {"write_like_original": False}
            pydicom.dcmwrite(file, seg, **conform)  # type: ignore[arg-type]
            file.write(struct.pack("<HH2s2xI", 0x7FE0, 0x0010, b"OB", size))
            shutil.copyfileobj(pixels, file)


def _item(**tags: Any) -> pydicom.Dataset:
    item = pydicom.Dataset()
    for keyword, value in tags.items():
        setattr(item, keyword, value)
    return item


def _long_string(text: str) -> str:
    return text.replace("\\", "/")[:64]


def _code(value: str, scheme: str, meaning: str) -> list[pydicom.Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _segmentation(
    header: Any, source: Source, numbers: list[tuple[int, int]], model: str, classes: Sequence[str]
) -> pydicom.Dataset:
    """Every tag but the pixels, for these pairs of a source frame and a segment, each numbered from 1."""
    places = {number: place for place, number in enumerate(dict(numbers), 1)}
    now, organisation = datetime.now(), uid.generate_uid(None)
    instance = {"ReferencedSOPClassUID": header.SOPClassUID, "ReferencedSOPInstanceUID": header.SOPInstanceUID}
    dimensions = [("ReferencedSegmentNumber", "SegmentIdentificationSequence")]
    dimensions += [("FrameLabel", "FrameContentSequence")] if source.is_clip else []
    purpose = _code("121322", "DCM", "Source image for image processing operation")
    derivation = _code("113076", "DCM", "Segmentation")

    def frame(number: int, segment: int) -> pydicom.Dataset:
        image = _item(
            **instance,
            **({"ReferencedFrameNumber": number} if source.is_clip else {}),
            PurposeOfReferenceCodeSequence=purpose,
            SpatialLocationsPreserved="YES",
        )
        return _item(
            DerivationImageSequence=[_item(SourceImageSequence=[image], DerivationCodeSequence=derivation)],
            FrameContentSequence=[
                _item(DimensionIndexValues=[segment, places[number]][: len(dimensions)], FrameLabel=f"Frame {number}")
            ],
            SegmentIdentificationSequence=[_item(ReferencedSegmentNumber=segment)],
        )

    segments = [
        _item(
            SegmentNumber=number,
            SegmentLabel=_long_string(label),
            SegmentAlgorithmType="AUTOMATIC",
            SegmentAlgorithmName=_long_string(model),
            SegmentedPropertyCategoryCodeSequence=_code("49755003", "SCT", "Morphologically Abnormal Structure"),
            SegmentedPropertyTypeCodeSequence=_code("68496003", "SCT", "Polyp of colon"),
        )
        for number, label in enumerate(classes or ["Polyp"], 1)
    ]
    seg = _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.SegmentationStorage,
        SOPInstanceUID=uid.generate_uid(None),
        SeriesInstanceUID=uid.generate_uid(None),
        Modality="SEG",
        SeriesNumber=900,
        InstanceNumber=1,
        SeriesDescription="Polyp segmentation (research use only)",
        ContentDate=now.strftime("%Y%m%d"),
        ContentTime=now.strftime("%H%M%S"),
        ContentLabel="POLYP",
        ContentDescription="Automatic polyp segmentation, not for clinical use",
        ContentCreatorName=None,
        Manufacturer="paan-monai",
        ManufacturerModelName="PAAN",
        DeviceSerialNumber="0",
        SoftwareVersions=__version__,
        ImageType=["DERIVED", "PRIMARY"],
        SegmentationType="BINARY",
        SegmentsOverlap="NO",
        SegmentSequence=segments,
        Rows=source.shape[0],
        Columns=source.shape[1],
        NumberOfFrames=len(numbers),
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        LossyImageCompression="01" if source.lossy or header.get("LossyImageCompression") == "01" else "00",
        SourceImageSequence=[_item(**instance)],
        ReferencedSeriesSequence=[
            _item(SeriesInstanceUID=header.SeriesInstanceUID, ReferencedInstanceSequence=[_item(**instance)])
        ],
        DimensionOrganizationSequence=[_item(DimensionOrganizationUID=organisation)],
        DimensionIndexSequence=[
            _item(DimensionOrganizationUID=organisation, DimensionIndexPointer=tag, FunctionalGroupPointer=group)
            for tag, group in dimensions
        ],
        SharedFunctionalGroupsSequence=[_item()],
        PerFrameFunctionalGroupsSequence=[frame(*pair) for pair in numbers],
    )
    for keyword in (*_REQUIRED, *(keyword for keyword in _OPTIONAL if header.get(keyword))):
        value = header.get(keyword)
        # As text, a name is encoded anew; as it was read, it would keep the bytes of the source's character set.
        setattr(seg, keyword, str(value) if isinstance(value, pydicom.valuerep.PersonName) else value)
    for code in seg.get("DeidentificationMethodCodeSequence", ()):
        code.decode()  # likewise
    if len(set(header.get("PixelAspectRatio") or ())) > 1:  # it must be absent for square pixels
        seg.PixelAspectRatio = header.PixelAspectRatio
    if seg.get("PatientIdentityRemoved") == "YES" and not seg.dir("DeidentificationMethod"):
        seg.DeidentificationMethod = "As in the source image, which names no method"
    seg.file_meta = pydicom.dataset.FileMetaDataset()
    seg.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return seg
