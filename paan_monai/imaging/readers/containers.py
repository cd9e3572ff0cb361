"""Whether a video file is shorter than its container says. FFmpeg takes such an end for the real one."""

import io
from typing import IO

_ASF = b"\x30\x26\xb2\x75"
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def is_cut_short(file: IO[bytes]) -> bool:
    """Compare the declared length with the real one, and rewind. False where the container declares none."""
    size = file.seek(0, io.SEEK_END)
    start = _read(file, 0, 1024)
    if start.startswith(b"RIFF"):
        short = _avi_end(file, size) > size
    elif start.startswith(b"\x1a\x45\xdf\xa3"):
        short = _matroska_end(start) > size
    elif start.startswith(_ASF):
        at = start.find(_ASF_FILE_PROPERTIES)
        short = at > 0 and int.from_bytes(start[at + 40 : at + 48], "little") > size
    elif start.startswith(b"\x06\x0e\x2b\x34"):  # MXF: after its key and length, the header locates the footer
        at = 41 + max(start[16] - 0x80, 0)
        short = int.from_bytes(start[at : at + 8]) > size
    elif start[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip"):
        short = _mp4_end(file, size) > size
    elif start[:377:188] == b"GGG":
        short = size % 188 > 1  # DICOM pads to an even length
    else:
        short = start[4:389:192] == b"GGG" and size % 192 > 0
    file.seek(0)
    return short


def _read(file: IO[bytes], offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _avi_end(file: IO[bytes], size: int) -> int:
    end = 0
    while end < size and (head := _read(file, end + end % 2, 8)).startswith(b"RIFF"):
        end += end % 2 + 8 + int.from_bytes(head[4:], "little")
    return 0 if end == 8 + 0xFFFFFFFF else end  # written to a pipe


def _mp4_end(file: IO[bytes], size: int) -> int:
    end = 0
    while end + 8 <= size:
        head = _read(file, end, 16)
        length = int.from_bytes(head[:4])
        length = int.from_bytes(head[8:]) if length == 1 else length
        if length < 8 or (end + length > size and head[4:8] not in (b"mdat", b"moov", b"moof")):
            break  # a box that runs to the end, or a recorder's own trailer
        end += length
    return end


def _matroska_end(start: bytes) -> int:
    at = start.find(b"\x18\x53\x80\x67") + 4
    if not 4 <= at < len(start):
        return 0
    width = 9 - start[at].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(start[at : at + width]) & unknown
    return 0 if length == unknown else at + width + length
