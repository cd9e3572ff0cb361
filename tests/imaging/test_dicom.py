import io
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.pixels import convert_color_space

from paan_monai.errors import InputError
from paan_monai.imaging.clips import is_clip, open_clip
from paan_monai.imaging.dicom_seg import write_seg
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from tests.imaging.makers import PATIENT, blob, cut, encoded, error, make_dicom, make_video, picture, pictures

FRAMES = pictures(5)


def ybr(frames):
    return convert_color_space(np.stack(frames), "RGB", "YBR_FULL")


def jpeg(path, frames, colours="YBR_FULL_422", fragments=1, **options):
    pixels = [encoded(frame, quality=95, **options) for frame in frames]
    tags = {"PhotometricInterpretation": colours, "fragments": fragments}
    return make_dicom(path, frames, syntax=uid.JPEGBaseline8Bit, pixels=pixels, **tags)


def unmarked_rgb_jpeg(path, frames):
    """RGB components that nothing in the JPEG stream declares: no JFIF or Adobe segment, and numbers for names."""
    pixels = []
    for frame in frames:
        buffer = io.BytesIO()
        Image.frombytes("YCbCr", frame.shape[1::-1], frame.tobytes()).save(buffer, "JPEG", quality=95, subsampling=0)
        pixels.append(buffer.getvalue()[:2] + buffer.getvalue()[20:])
    return make_dicom(path, frames, syntax=uid.JPEGBaseline8Bit, pixels=pixels)


def unmarked_ybr_jpeg(path, frames, subsampling):
    """An ordinary JPEG without its JFIF segment, under a header that still says RGB."""
    streams = [encoded(frame, quality=95, subsampling=subsampling) for frame in frames]
    return make_dicom(path, frames, syntax=uid.JPEGBaseline8Bit, pixels=[each[:2] + each[20:] for each in streams])


def encapsulated(path, frames, **tags):
    """Encapsulated Uncompressed, which pydicom does not write: its UID takes the place of one as long."""
    make_dicom(path, frames, syntax=uid.JPEGBaseline8Bit, pixels=[frame.tobytes() for frame in frames], **tags)
    path.write_bytes(path.read_bytes().replace(uid.JPEGBaseline8Bit.encode(), b"1.2.840.10008.1.2.1.98"))
    return path


def halved(path, frames):
    pairs = ybr(frames).reshape(-1, 6)[:, [0, 3, 1, 2]]
    return make_dicom(path, frames, pixels=pairs.tobytes(), PhotometricInterpretation="YBR_FULL_422")


def compressed(path, frames, syntax, **tags):
    data = pydicom.dcmread(make_dicom(path, frames, **tags))
    data.compress(syntax)
    data.save_as(path)
    return path


def video(path, frames, name="a.mp4", fragments=1, **options):
    content = make_video(path.with_name(name), frames, **options).read_bytes()
    tags = {"PhotometricInterpretation": "YBR_PARTIAL_420", "FrameTime": 40, "fragments": fragments}
    return make_dicom(path, frames, syntax=uid.MPEG4HP41, pixels=[content], **tags)


LOSSLESS = {
    "explicit": make_dicom,
    "implicit": lambda p, f: make_dicom(p, f, syntax=uid.ImplicitVRLittleEndian),
    "planes": lambda p, f: make_dicom(p, f, pixels=np.stack(f).transpose(0, 3, 1, 2).tobytes(), PlanarConfiguration=1),
    "12 bits": lambda p, f: make_dicom(p, np.rint(np.stack(f) / 255 * 4095).astype("u2"), BitsStored=12, HighBit=11),
    "encapsulated": encapsulated,
    "encapsulated 16 bits": lambda p, f: encapsulated(p, np.stack(f) * np.uint16(257)),
    "rle": lambda p, f: compressed(p, f, uid.RLELossless),
    "jpeg 2000": lambda p, f: make_dicom(p, f, syntax=uid.JPEG2000Lossless, pixels=[encoded(x, "JPEG2000") for x in f]),
}
LOSSY = {
    "ybr": lambda p, f: make_dicom(p, ybr(f), PhotometricInterpretation="YBR_FULL"),
    "ybr 422": halved,
    "ybr 422 expanded": lambda p, f: make_dicom(p, ybr(f), PhotometricInterpretation="YBR_FULL_422"),
    "ybr rle": lambda p, f: compressed(p, ybr(f), uid.RLELossless, PhotometricInterpretation="YBR_FULL"),
    "jpeg": jpeg,
    "jpeg in fragments": lambda p, f: jpeg(p, f, fragments=3),
    "jpeg labelled rgb": lambda p, f: jpeg(p, f, "RGB"),
    "jpeg adobe rgb": lambda p, f: jpeg(p, f, "RGB", keep_rgb=True),
    "jpeg unmarked rgb": unmarked_rgb_jpeg,
    "jpeg unmarked 420": lambda p, f: unmarked_ybr_jpeg(p, f, "4:2:0"),
    "jpeg unmarked 422": lambda p, f: unmarked_ybr_jpeg(p, f, "4:2:2"),
    "ybr encapsulated": lambda p, f: encapsulated(p, ybr(f), PhotometricInterpretation="YBR_FULL"),
}


@pytest.mark.parametrize("name", LOSSLESS | LOSSY)
def test_stills_and_clips_give_rgb(tmp_path, name):
    make, tolerance = (LOSSLESS | LOSSY)[name], 2 if name in LOSSY else 0
    still, clip = make(tmp_path / "a.dcm", FRAMES[:1]), make(tmp_path / "b.dcm", FRAMES)
    assert (is_clip(still), is_clip(clip)) == (False, True)
    assert error(read_frame(still), FRAMES[0]) <= tolerance
    assert error(np.stack([frame.rgb for frame in open_clip(clip)]), np.stack(FRAMES)) <= tolerance


@pytest.mark.parametrize("name", ["explicit", "encapsulated", "rle", "jpeg", "jpeg in fragments"])
@pytest.mark.parametrize("share", [0.55, 0.62, 0.7])
def test_a_clip_that_breaks_off_gives_its_whole_frames(tmp_path, name, share):
    frames = []
    with pytest.raises(InputError, match=r"a\.dcm.*truncated"):
        for frame in open_clip(cut((LOSSLESS | LOSSY)[name](tmp_path / "a.dcm", FRAMES), share)):
            frames.append(frame.rgb)
    assert len(frames) >= 2
    assert error(np.stack(frames), np.stack(FRAMES[: len(frames)])) < 2


@pytest.mark.parametrize(("name", "fragments"), [("a.mp4", 1), ("a.mp4", 4), ("a.ts", 1)])
def test_encapsulated_video(tmp_path, name, fragments):
    frames = list(open_clip(video(tmp_path / "a.dcm", FRAMES, name, fragments)))
    assert np.array_equal([frame.rgb for frame in frames], [frame.rgb for frame in open_clip(tmp_path / name)])
    assert frames[-1].time == pytest.approx(0.16)


@pytest.mark.parametrize(
    ("name", "codec", "syntax"), [("a.m2v", "mpeg2video", uid.MPEG2MPML), ("a.mp4", "libx265", uid.HEVCMP51)]
)
def test_other_encapsulated_codecs(tmp_path, name, codec, syntax):
    content = make_video(tmp_path / name, FRAMES, codec, options={"x265-params": "log-level=none"}).read_bytes()
    frames = list(open_clip(make_dicom(tmp_path / "a.dcm", FRAMES, syntax=syntax, pixels=[content])))
    assert error(np.stack([frame.rgb for frame in frames]), np.stack(FRAMES)) < 3
    assert [frame.time for frame in frames] == pytest.approx(np.arange(5) / 25)


def test_encapsulated_video_that_breaks_off(tmp_path):
    with pytest.raises(InputError, match="breaks off"):
        list(open_clip(cut(video(tmp_path / "a.dcm", pictures(40), muxer={"movflags": "faststart"}), 0.8)))


@pytest.mark.parametrize(
    "name",
    [
        *("SC_rgb_jpeg_gdcm", "SC_rgb_gdcm_KY", "SC_rgb_rle_16bit", "SC_ybr_full_422_uncompressed"),
        *("SC_rgb_jpeg_dcmtk", "SC_rgb_dcmtk_+eb+cr", "SC_rgb_dcmtk_+eb+cy+n1", "SC_rgb_dcmtk_+eb+cy+s4"),
    ],
)
def test_colour_bars_written_by_other_toolkits(name):
    folder = Path(pydicom.__file__).parent / "data" / "test_files"
    bars = pydicom.dcmread(folder / "SC_rgb_rle.dcm").pixel_array
    assert error(read_frame(folder / f"{name}.dcm")[5::10], bars[5::10]) < 3


@pytest.mark.filterwarnings("ignore:Expected explicit VR")
@pytest.mark.parametrize("name", ["SC_rgb_jpeg", "SC_jpeg_no_color_transform", "SC_rgb_jpeg_app14_dcmd"])
def test_rgb_jpegs_with_a_short_or_no_adobe_segment(name):
    path = Path(pydicom.__file__).parent / "data" / "test_files" / f"{name}.dcm"
    assert np.array_equal(read_frame(path), pydicom.dcmread(path).pixel_array)


def test_encapsulated_frames_of_odd_length_are_padded_apart(tmp_path):
    frames = pictures(3, (5, 7))
    assert np.array_equal([frame.rgb for frame in open_clip(encapsulated(tmp_path / "a.dcm", frames))], frames)


def test_jpeg_ls(tmp_path):
    pytest.importorskip("jpeg_ls")
    assert np.array_equal(read_frame(compressed(tmp_path / "a.dcm", FRAMES[:1], uid.JPEGLSLossless)), FRAMES[0])


def test_grey_and_palette(tmp_path):
    grey = FRAMES[0][..., 0]
    inverted = make_dicom(tmp_path / "a.dcm", [~grey], PhotometricInterpretation="MONOCHROME1")
    assert np.array_equal(read_frame(inverted), np.dstack([grey] * 3))
    table = np.stack([np.arange(256), np.arange(256) // 2, 255 - np.arange(256)])
    tags = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour, values in zip(("Red", "Green", "Blue"), table, strict=True):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = (values * 257).astype("<u2").tobytes()
    assert np.array_equal(read_frame(make_dicom(tmp_path / "b.dcm", [grey], **tags)), table.T[grey])


def test_a_file_without_its_preamble(tmp_path):
    data = pydicom.dcmread(make_dicom(tmp_path / "a.dcm", FRAMES[:1]))
    pydicom.dcmwrite(tmp_path / "a.dcm", pydicom.Dataset(dict(data.items())), implicit_vr=True, little_endian=True)
    assert np.array_equal(read_frame(tmp_path / "a.dcm"), FRAMES[0])


@pytest.mark.parametrize(
    ("tags", "times"),
    [
        ({"FrameTime": "100"}, [0, 0.1, 0.2]),
        ({"FrameTimeVector": [0, 20, 300]}, [0, 0.02, 0.32]),
        ({"CineRate": 50}, [0, 0.02, 0.04]),
        ({}, [0, 0.04, 0.08]),
    ],
)
def test_timing_and_pixel_shape(tmp_path, tags, times):
    clip = open_clip(make_dicom(tmp_path / "a.dcm", FRAMES[:3], PixelAspectRatio=[3, 4], **tags))
    assert [frame.time for frame in clip] == pytest.approx(times)
    assert clip.pixel_aspect * 3 == 4


@pytest.mark.parametrize("modality", ["CT", "MR", "OT"])
@pytest.mark.parametrize("count", [1, 3])
def test_scans_are_refused(tmp_path, modality, count):
    path = make_dicom(tmp_path / "a.dcm", np.ones((count, 32, 32), np.uint16), Modality=modality)
    with pytest.raises(InputError, match="not an endoscopy image"):
        open_clip(path) if is_clip(path) else read_frame(path)


@pytest.mark.parametrize("syntax", [uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian])
def test_unsupported_encodings_say_so(tmp_path, syntax):
    with pytest.raises(InputError, match="not supported"):
        read_frame(make_dicom(tmp_path / "a.dcm", FRAMES[:1], syntax=syntax))


def test_no_tag_reaches_a_message_warning_or_log(tmp_path, caplog):
    """Every tag in turn holds a name, as when a header is shifted or filled in wrongly."""
    content = make_dicom(tmp_path / "a.dcm", FRAMES[:2], FrameTime="40.000", PixelAspectRatio=[100, 100]).read_bytes()
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for offset in range(132, content.index(b"\xe0\x7f\x10\x00"), 4):
            (tmp_path / "a.dcm").write_bytes(content[:offset] + b"Geheim" + content[offset + 6 :])
            try:
                write_seg(tmp_path / "a.dcm", [blob() for _ in open_clip(tmp_path / "a.dcm")], tmp_path / "seg.dcm")
            except InputError as refusal:
                messages.append(str(refusal))
    assert len(messages) > 20
    assert not [text for text in (*messages, caplog.text, *(str(item.message) for item in caught)) if "Geheim" in text]


def test_seg_of_a_still_matches_highdicoms_reading(tmp_path):
    highdicom = pytest.importorskip("highdicom")
    source = pydicom.dcmread(make_dicom(tmp_path / "a.dcm", [picture()]))
    write_seg(tmp_path / "a.dcm", blob(), tmp_path / "seg.dcm", model="PAAN fast")
    seg = highdicom.seg.segread(tmp_path / "seg.dcm")
    assert np.array_equal(seg.get_pixels_by_source_instance([source.SOPInstanceUID])[0, ..., 0], blob())
    assert seg.get_source_image_uids() == [(source.StudyInstanceUID, source.SeriesInstanceUID, source.SOPInstanceUID)]
    assert (seg.PatientName, seg.PatientID, seg.StudyInstanceUID) == (PATIENT, "4711", source.StudyInstanceUID)
    segment = seg.get_segment_description(1)
    assert segment.segmented_property_type == pydicom.sr.codes.SCT.PolypOfColon
    assert segment.SegmentAlgorithmName == "PAAN fast"
    assert np.array_equal(read_mask(tmp_path / "seg.dcm"), blob())


@pytest.mark.parametrize(("make", "shape"), [(make_dicom, (95, 127)), (jpeg, (96, 128)), (video, (96, 128))])
def test_seg_of_a_clip_refers_to_frames_and_invents_no_geometry(tmp_path, make, shape):
    highdicom = pytest.importorskip("highdicom")
    source = pydicom.dcmread(make(tmp_path / "a.dcm", pictures(5, shape)))
    masks = np.stack([blob(shape, (40 + 20 * number, 80)) & (number in (1, 2, 4)) for number in range(5)])
    write_seg(tmp_path / "a.dcm", iter(masks), tmp_path / "seg.dcm")
    seg = highdicom.seg.segread(tmp_path / "seg.dcm")
    assert np.array_equal(seg.get_pixels_by_source_frame(source.SOPInstanceUID, [1, 2, 3, 4, 5])[..., 0], masks)
    assert seg.NumberOfFrames == 3
    assert seg.LossyImageCompression == ("00" if make is make_dicom else "01")
    used = {element.keyword for element in seg.iterall()}
    assert not used & {"FrameOfReferenceUID", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"}


def method_code():
    code = pydicom.Dataset()
    code.update({"CodeValue": "113100", "CodingSchemeDesignator": "DCM", "CodeMeaning": "Profil de confidentialité"})
    return {"PatientIdentityRemoved": "YES", "DeidentificationMethodCodeSequence": [code]}


def test_seg_says_how_the_identity_was_removed(tmp_path):
    write_seg(make_dicom(tmp_path / "a.dcm", FRAMES[:1], **method_code()), blob(), tmp_path / "seg.dcm")
    (code,) = pydicom.dcmread(tmp_path / "seg.dcm").DeidentificationMethodCodeSequence
    assert (code.CodeValue, code.CodeMeaning) == ("113100", "Profil de confidentialité")


SOURCES = {
    "still": lambda p: make_dicom(p, FRAMES[:1]),
    "clip": lambda p: make_dicom(p, FRAMES, BodyPartExamined="COLON"),
    "jpeg": lambda p: jpeg(p, FRAMES),
    "video": lambda p: video(p, FRAMES),
    "method as code": lambda p: make_dicom(p, FRAMES[:1], **method_code()),
    "method as text": lambda p: make_dicom(p, FRAMES[:1], PatientIdentityRemoved="YES", DeidentificationMethod="Own"),
    "no method": lambda p: make_dicom(p, FRAMES[:1], PatientIdentityRemoved="YES", DeidentificationMethod=""),
    "square pixels": lambda p: make_dicom(p, FRAMES[:1], PixelAspectRatio=[1, 1]),
    "wide pixels": lambda p: make_dicom(p, FRAMES[:1], PixelAspectRatio=[3, 4]),
    "once lossy": lambda p: make_dicom(
        p,
        FRAMES[:1],
        LossyImageCompression="01",
        LossyImageCompressionRatio=9,
        LossyImageCompressionMethod="ISO_10918_1",
    ),
}


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("found", [True, False])
def test_dciodvfy_finds_no_error_in_a_seg(tmp_path, name, found):
    source = SOURCES[name](tmp_path / "a.dcm")
    write_seg(source, [blob() & found for _ in open_clip(source)], tmp_path / "seg.dcm")
    lines = subprocess.run(
        ["dciodvfy", tmp_path / "seg.dcm"], capture_output=True, errors="replace"
    ).stderr.splitlines()
    assert "Segmentation" in lines
    assert [line for line in lines if "Error" in line] == []


@pytest.mark.parametrize("declared", [pictures(5, (64, 128)), FRAMES[:4], FRAMES[:1]], ids=["rows", "four", "one"])
def test_a_video_that_its_header_misdescribes_gets_no_seg(tmp_path, declared):
    content = make_video(tmp_path / "a.mp4", FRAMES).read_bytes()
    source = make_dicom(tmp_path / "a.dcm", declared, syntax=uid.MPEG4HP41, pixels=[content])
    with pytest.raises(InputError, match=r"a\.dcm.*than its header"):
        write_seg(source, [blob() for _ in open_clip(source)], tmp_path / "seg.dcm")
    assert not (tmp_path / "seg.dcm").exists()


def test_seg_with_nothing_found(tmp_path):
    write_seg(make_dicom(tmp_path / "a.dcm", pictures(3, (5, 7))), np.zeros((3, 5, 7), bool), tmp_path / "seg.dcm")
    assert np.array_equal(pydicom.dcmread(tmp_path / "seg.dcm").pixel_array, np.zeros((5, 7)))


@pytest.mark.parametrize(
    ("masks", "name", "cause"),
    [([blob()] * 4, "seg.dcm", "4 masks"), ([blob().T] * 5, "seg.dcm", "shape"), ([blob()] * 5, "a.dcm", "overwrite")],
)
def test_a_seg_that_would_be_wrong_is_not_written(tmp_path, masks, name, cause):
    before = make_dicom(tmp_path / "a.dcm", FRAMES).read_bytes()
    with pytest.raises(InputError, match=cause):
        write_seg(tmp_path / "a.dcm", masks, tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
