"""Synthetic frames, masks, video and DICOM files for the imaging tests."""

import io
from fractions import Fraction

import av
import cv2
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

STILL_CLASS, CLIP_CLASS = uid.VLEndoscopicImageStorage, uid.VideoEndoscopicImageStorage
PATIENT = "Geheim^Zoë"


def picture(seed=0, shape=(96, 128)):
    """A smooth, reddish, asymmetric frame."""
    coarse = np.random.default_rng(seed).uniform((120, 40, 20), (250, 150, 110), (5, 6, 3)).astype(np.uint8)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def pictures(count, shape=(96, 128)):
    """A frame that drifts sideways."""
    wide = picture(1, (shape[0], shape[1] + 3 * count))
    return [wide[:, 3 * step : 3 * step + shape[1]].copy() for step in range(count)]


def blob(shape=(96, 128), centre=(45, 38), axes=(30, 22)):
    return cv2.ellipse(np.zeros(shape, np.uint8), centre, axes, 20, 0, 360, 1, -1) > 0


def error(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).mean()


def encoded(array, kind="JPEG", **options):
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, kind, **options)
    return buffer.getvalue()


def make_video(path, frames, codec="libx264", *, times=None, options=None, muxer=None, setup=None, layout="yuv420p"):
    """``times`` are milliseconds; without them the rate is 25."""
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, 25, options or {})
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = layout, 1
        encoder.time_base = Fraction(1, 1000 if times else 25)
        encoder.bit_rate = frames[0].size * 25
        if setup:
            setup(stream)
        for number, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            frame.pts, frame.time_base = times[number] if times else number, encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def make_dicom(path, frames, *, syntax=uid.ExplicitVRLittleEndian, pixels=None, fragments=1, **tags):
    """An endoscopic still or clip without a Frame of Reference. ``pixels`` are bytes, or a list to encapsulate."""
    first = frames[0]
    data = pydicom.Dataset()
    data.update(
        {
            "SpecificCharacterSet": "ISO_IR 100",
            "SOPClassUID": CLIP_CLASS if len(frames) > 1 else STILL_CLASS,
            **{f"{level}InstanceUID": uid.generate_uid() for level in ("SOP", "Series", "Study")},
            **{"PatientName": PATIENT, "PatientID": "4711", "PatientBirthDate": "19500101", "PatientSex": "F"},
            **{"StudyDate": "20240101", "StudyTime": "120000", "StudyID": "1", "AccessionNumber": "A1"},
            **{"Modality": "ES", "Rows": first.shape[0], "Columns": first.shape[1], "PixelRepresentation": 0},
            **{
                "BitsAllocated": first.itemsize * 8,
                "BitsStored": first.itemsize * 8,
                "HighBit": first.itemsize * 8 - 1,
            },
            "SamplesPerPixel": 3 if first.ndim == 3 else 1,
            "PhotometricInterpretation": "RGB" if first.ndim == 3 else "MONOCHROME2",
            **({"PlanarConfiguration": 0} if first.ndim == 3 else {}),
            **({"NumberOfFrames": len(frames)} if len(frames) > 1 else {}),
            **tags,
        }
    )
    if isinstance(pixels, list):
        data.add_new("PixelData", "OB", encapsulate(pixels, fragments, has_bot=fragments == 1))
    else:
        data.add_new("PixelData", "OB" if first.itemsize == 1 else "OW", pixels or np.stack(frames).tobytes())
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = syntax
    data.save_as(path, enforce_file_format=True)
    return path


def cut(path, share=0.6):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
    return path
