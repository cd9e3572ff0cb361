"""Local live sources of synthetic video: each sends its pieces in time, on a thread, and stops by itself."""

import base64
import io
import re
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av

LOGIN = "doctor:s3cret"
PATIENCE = 120


def pieces(frames, muxer="mpegts", codec="libx264", layout="yuv420p"):
    """The stream's bytes for each frame, at 25 frames a second."""
    buffer, found = io.BytesIO(), []
    with av.open(buffer, "w", muxer, {"flush_packets": "1"}) as container:
        stream = container.add_stream(codec, 25, {"tune": "zerolatency", "g": "10"} if codec == "libx264" else {})
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = layout, 1
        for number, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            frame.pts, frame.time_base, start = number, Fraction(1, 25), buffer.tell()
            container.mux(stream.encode(frame))
            found.append(buffer.getvalue()[start:])
    return found


def in_time(items, rate=25):
    start = time.monotonic()
    for number, item in enumerate(items):
        time.sleep(max(0, start + number / rate - time.monotonic()))
        yield item


@contextmanager
def serving(talk, context=None):
    """Yield the port on which ``talk(connection, done)`` answers each caller. ``done`` is set after the block."""
    done = threading.Event()

    def run():
        deadline = time.monotonic() + PATIENCE
        while not done.is_set() and time.monotonic() < deadline:
            with suppress(OSError):
                connection = listener.accept()[0]
                with context.wrap_socket(connection, server_side=True) if context else connection as connection:
                    talk(connection, done)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(0.05)
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            done.set()
            thread.join(5)


def _request(connection):
    text = b""
    while not text.endswith(b"\r\n\r\n"):
        if not (byte := connection.recv(1)):
            raise ConnectionError
        text += byte
    return text.decode(errors="replace")


def _logged_in(request):
    return base64.b64encode(LOGIN.encode()).decode() in request


def http(chunks, *, rate=25, then="end", login=False):
    """After the chunks it will ``end``, ``stall`` or ``break``."""

    def talk(connection, done):
        if not _logged_in(_request(connection)) and login:
            refusal = b'HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm="a"\r\nConnection: close\r\n\r\n'
            return connection.sendall(refusal)
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for chunk in in_time(chunks, rate):
            connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if then == "stall":
            done.wait(PATIENCE)
        elif then == "break":
            time.sleep(0.3)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # closing resets it
        else:
            connection.sendall(b"0\r\n\r\n")

    return talk


def rtsp(frames):
    """A camera that asks for the login, and sends H.264 over RTP in the same connection (RFC 2326 and 6184)."""
    units = [re.split(b"\0?\0\0\1", piece)[1:] for piece in pieces(frames, "h264")]
    sdp = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"

    def talk(connection, done):
        method = ""
        while method != "PLAY":
            request = _request(connection)
            method, number = request.split()[0], re.search(r"CSeq: (\d+)", request)[1]
            status, rest = "200 OK", "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n"
            if not _logged_in(request):
                status, rest, method = "401 Unauthorized", 'WWW-Authenticate: Basic realm="a"\r\n\r\n', ""
            elif method == "DESCRIBE":
                rest = f"Content-Length: {len(sdp)}\r\n\r\n{sdp}"
            connection.sendall(f"RTSP/1.0 {status}\r\nCSeq: {number}\r\n{rest}".encode())
        count = 0
        for index, frame in enumerate(in_time(units)):
            for unit in frame:
                count += 1
                head = struct.pack("!BBHII", 0x80, 96 | (unit is frame[-1]) << 7, count, 3600 * (index + 1), 1)
                connection.sendall(struct.pack("!cBH", b"$", 0, len(head + unit)) + head + unit)

    return talk
