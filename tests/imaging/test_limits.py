import subprocess
import sys

import nibabel
import numpy as np
import pytest
from PIL import Image

from paan_monai.errors import InputError
from paan_monai.imaging import formats
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.frames import as_frame
from tests.imaging.makers import encoded, make_dicom, make_video, picture, pictures

# Lets the process grow by 100 MB after its imports: less than one frame over the limit, or the long clips below.
CAPPED = """
import resource, sys, av, cv2, nibabel, nrrd, psutil, pydicom
from paan_monai.errors import InputError
from paan_monai.imaging.clips import open_clip
cv2.setNumThreads(1)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 100 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        print(sum(1 for _ in open_clip(path)))
    except InputError as error:
        print(error)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")


def under_memory_cap(folder):
    paths = sorted(folder.iterdir())
    lines = subprocess.check_output([sys.executable, "-c", CAPPED, *paths], text=True).splitlines()
    return {path.name: line for path, line in zip(paths, lines, strict=True)}


def nifti_header(*shape):
    header = nibabel.Nifti2Header()
    header.set_data_dtype("RGB")
    header.set_data_shape(shape)
    return header.binaryblock + bytes(4)


@linux_only
def test_oversized_files_are_refused_before_decoding(tmp_path):
    Image.new("1", (15000, 15000)).save(tmp_path / "a.png")
    Image.new("1", (15000, 15000)).save(tmp_path / "a.tif", compression="group4")
    jpeg = encoded(picture()).replace(b"\x08\x00\x60\x00\x80", b"\x08\xea\x60\xea\x60")  # 60,000 by 60,000
    (tmp_path / "a.jpg").write_bytes(jpeg)
    webp = bytearray(encoded(picture(), "WEBP", lossless=True))
    webp[21:25] = (15999 | 15999 << 14).to_bytes(4, "little")
    (tmp_path / "a.webp").write_bytes(webp)
    make_dicom(tmp_path / "wide.dcm", [picture()], Rows=60000, Columns=60000)
    make_dicom(tmp_path / "long.dcm", [picture()], NumberOfFrames=2_000_000)
    make_dicom(tmp_path / "understated.dcm", [picture()], syntax="1.2.840.10008.1.2.4.50", pixels=[jpeg])
    (tmp_path / "wide.nii").write_bytes(nifti_header(60000, 60000))
    (tmp_path / "long.nii").write_bytes(nifti_header(64, 64, 2_000_000))
    (tmp_path / "a.nrrd").write_text("NRRD0004\ntype: uint8\ndimension: 3\nsizes: 3 60000 60000\nencoding: raw\n\n")
    video = make_video(tmp_path / "a.avi", [picture()], "mjpeg", layout="yuvj420p").read_bytes()
    video = video.replace(b"\x08\x00\x60\x00\x80", b"\x08\x3a\x98\x3a\x98")  # 15,000 by 15,000
    (tmp_path / "a.avi").write_bytes(video)
    assert {name: line for name, line in under_memory_cap(tmp_path).items() if "over the limit" not in line} == {}


@linux_only
def test_clips_larger_than_memory_are_streamed(tmp_path):
    count, frame = 200, picture(0, (480, 640))
    make_video(tmp_path / "a.mp4", [frame] * count, options={"preset": "ultrafast"})
    make_dicom(tmp_path / "jpeg.dcm", [frame] * count, syntax="1.2.840.10008.1.2.4.50", pixels=[encoded(frame)] * count)
    raw = make_dicom(tmp_path / "raw.dcm", [frame] * count, pixels=b"\0\0").read_bytes()[:-6]
    size = frame.size * count
    for name, header in {"raw.dcm": raw + size.to_bytes(4, "little"), "a.nii": nifti_header(640, 480, count)}.items():
        with (tmp_path / name).open("wb") as file:
            file.truncate(file.write(header) + size)
    assert set(under_memory_cap(tmp_path).values()) == {str(count)}


def test_a_video_without_a_frame_count_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FRAMES", 5)
    with pytest.raises(InputError, match="limit of 5 frames"):
        list(open_clip(make_video(tmp_path / "a.ts", pictures(8))))


def test_the_limit_lies_above_8k():
    formats.check_size("frame", 4320, 7680)
    with pytest.raises(InputError, match="over the limit"):
        as_frame(np.broadcast_to(np.uint8(0), (7000, 7000, 3)))
