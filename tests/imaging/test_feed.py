import itertools
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import nullcontext

import pytest

from paan_monai.errors import InputError
from paan_monai.imaging import feed as feed_module
from paan_monai.imaging.addresses import Address, live_address, without_secrets
from paan_monai.imaging.feed import Feed
from paan_monai.imaging.source import Frame
from tests.imaging.makers import error, pictures
from tests.imaging.senders import LOGIN, http, in_time, pieces, rtsp, serving

FRAMES = pictures(15)


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """A busy test machine is no reason to drop a frame."""
    monkeypatch.setattr(feed_module, "LONGEST_DELAY", 60)


def read(address, timeout=20):
    return [frame for frame, _ in Feed(live_address(str(address)), timeout)]


def assert_whole(frames, count=15):
    assert [frame.index for frame in frames] == [*range(count)]
    assert [frame.time for frame in frames] == pytest.approx([number / 25 for number in range(count)], abs=2e-3)
    assert all(error(frame.rgb, FRAMES[frame.index]) < 4 for frame in frames)


@pytest.mark.parametrize(
    ("address", "label"),
    [
        ("rtsp://me:s3cret@scope.example:554/one", "rtsp://scope.example:554"),
        ("http://scope.example/video?user=me&pwd=s3cret", "http://scope.example"),
        ("rtsp://scope.example/user=me_password=s3cret.sdp", "rtsp://scope.example"),
        ("RTSP://me:a@s3cret@[::1]:8554", "rtsp://[::1]:8554"),
        ("rtsp://me:123/s3cret@scope.example", "rtsp://..."),
        ("http://scope.example/?pwd=a@s3cret", "http://..."),
        ("rtsp://me:s3cret", "rtsp://..."),
        ("udp://@:5000", "udp://:5000"),
    ],
)
def test_a_label_keeps_no_password(address, label):
    assert without_secrets(address).lower() == live_address(address).label.lower() == label
    assert "s3cret" not in repr(live_address(address))


def test_files_are_not_live_and_other_schemes_are_refused(tmp_path):
    assert [live_address(text) for text in ("a.mp4", "C://a.mp4", "concat:a|b", str(tmp_path))] == [None] * 4
    with pytest.raises(InputError, match=r"^ftp://host: cannot be read"):
        live_address("ftp://me:s3cret@host/a.mp4")


@pytest.mark.parametrize("muxer", ["mpegts", "flv", "h264", "nut"])
def test_http_gives_every_frame_with_its_time(muxer):
    with serving(http([piece for piece in pieces(FRAMES, muxer) if piece], rate=100, login=True)) as port:
        assert_whole(read(f"http://{LOGIN}@127.0.0.1:{port}/scope"))


@pytest.mark.parametrize("length", [None, 10**6])
def test_a_server_that_closes_has_broken_off_only_if_it_promised_more(length):
    head = b"HTTP/1.0 200 OK\r\n" + (b"Content-Length: %d\r\n" % length if length else b"") + b"\r\n"
    with (
        serving(lambda caller, _: (caller.recv(9999), caller.sendall(head + b"".join(pieces(FRAMES))))) as port,
        pytest.raises(InputError, match="broke off") if length else nullcontext(),
    ):
        assert_whole(read(f"http://127.0.0.1:{port}"))


def test_rtsp_takes_a_password_and_a_wrong_one_is_not_quoted():
    with serving(rtsp(FRAMES)) as port:
        assert_whole(read(f"rtsp://{LOGIN}@127.0.0.1:{port}/scope"))
        with pytest.raises(InputError, match=rf"^rtsp://127.0.0.1:{port}: cannot be read .*401") as caught:
            read(f"rtsp://doctor:mistaken@127.0.0.1:{port}/scope")
    assert "mistaken" not in str(caught.value) and caught.value.__context__ is None


def test_udp_is_joined_in_the_middle():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        target = probe.getsockname()
    done, frames = threading.Event(), []

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for piece in in_time((pieces(FRAMES) * 50)[3:]):
                if done.is_set():
                    return
                for start in range(0, len(piece), 1316):
                    sender.sendto(piece[start : start + 1316], target)

    threading.Thread(target=send, daemon=True).start()
    feed = Feed(live_address(f"udp://127.0.0.1:{target[1]}"), 20)
    for frame, _ in feed:
        frames.append(frame)
        if len(frames) == 20:
            feed.stop()
    done.set()
    assert len(frames) == 20 and all(min(error(frame.rgb, each) for each in FRAMES) < 4 for frame in frames)
    assert [frame.time for frame in frames] == pytest.approx([number / 25 for number in range(20)])


def test_motion_jpeg_is_timed_by_the_clock():
    with serving(http(pieces(FRAMES, "mpjpeg", "mjpeg", "yuvj420p"), rate=4)) as port:
        *_, (frame, _) = itertools.islice(Feed(live_address(f"http://127.0.0.1:{port}"), 20), 6)
    assert frame.index == 5 and frame.time > 0.5  # FFmpeg says 0.2


def test_a_device_is_opened_by_its_own_format():
    """FFmpeg's test pattern stands in for a frame grabber."""
    frames = [frame for frame, _ in Feed(Address("pattern", "testsrc=d=0.4:s=64x48:r=10", {}, "lavfi"), 20)]
    assert [(round(frame.time, 3), frame.rgb.shape) for frame in frames] == [(n / 10, (48, 64, 3)) for n in range(4)]
    with pytest.raises(InputError, match=r"/dev/null: cannot be read \(Inappropriate ioctl"):
        read("/dev/null")
    with pytest.raises(InputError, match="this system has no dshow"):
        read("dshow:video=Grabber")


def test_https_checks_the_certificate(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on the path")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*make.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(http(pieces(FRAMES), rate=100), context) as port:
        with pytest.raises(InputError, match="cannot be read"):
            read(f"https://localhost:{port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert_whole(read(f"https://localhost:{port}"))


@pytest.mark.parametrize(("then", "message"), [("stall", "no frame has come for 1.5 s"), ("break", "broke off")])
def test_a_source_that_fails_gives_its_frames_and_then_says_so(then, message):
    frames = []
    with serving(http(pieces(FRAMES), then=then)) as port, pytest.raises(InputError, match=message):
        frames.extend(frame for frame, _ in Feed(live_address(f"http://127.0.0.1:{port}"), 1.5))
    assert len(frames) >= 13
    assert_whole(frames, len(frames))


def test_a_source_that_never_answers_times_out():
    with serving(lambda _, done: done.wait(20)) as port, pytest.raises(InputError, match="no frame has come"):
        read(f"rtsp://127.0.0.1:{port}", 0.3)


@pytest.mark.parametrize("kind", ["hls", "concat"])
@pytest.mark.parametrize("through", ["pipe", "http"])
def test_a_playlist_is_not_followed(tmp_path, kind, through):
    callers = []
    with serving(lambda *_: callers.append(1)) as port:
        url = f"http://127.0.0.1:{port}/a.ts"
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        text = (hls if kind == "hls" else f"ffconcat version 1.0\nfile {url}\n").encode()
        os.mkfifo(pipe := tmp_path / "list.m3u8")
        if through == "pipe":
            threading.Thread(target=pipe.write_bytes, args=[text], daemon=True).start()
        with serving(http([text])) as first, pytest.raises(InputError, match="Playlists are not followed"):
            read(pipe if through == "pipe" else f"http://127.0.0.1:{first}/list.m3u8")
    assert not callers


def test_a_slow_reader_gets_the_newest_frames_and_does_not_fall_behind(monkeypatch):
    monkeypatch.setattr(feed_module, "LONGEST_DELAY", 0.15)
    numbers = []
    with serving(http(pieces(pictures(50)))) as port:
        for frame, _ in Feed(live_address(f"http://127.0.0.1:{port}"), 20):
            numbers.append(frame.index)
            time.sleep(0.2)
    assert numbers == sorted(set(numbers)) and numbers[-1] == 49 and 5 < len(numbers) < 25


def test_decoding_that_takes_most_of_a_frames_time_is_not_paused_as_well(monkeypatch):
    """On a simulated clock: 35 ms a frame, for a reader that takes none of them."""
    now, feed = [0.0], Feed(live_address("-"), 1)

    def pass_time(seconds):
        now[0] += max(seconds, 0)

    frames = ((pass_time(0.035), Frame(n, n / 25, 1 / 25, FRAMES[0]))[1] for n in range(100))
    monkeypatch.setattr(feed_module, "LONGEST_DELAY", 0.15)
    monkeypatch.setattr(feed_module, "monotonic", lambda: now[0])
    monkeypatch.setattr(feed, "_decode", lambda: ((frame, now[0]) for frame in frames))
    monkeypatch.setattr(feed._changed, "wait_for", lambda _, seconds: pass_time(seconds))
    feed._read()
    assert now[0] == pytest.approx(3.5)


def test_a_file_that_comes_all_at_once_is_not_skipped_through(monkeypatch):
    monkeypatch.setattr(feed_module, "LONGEST_DELAY", 0.15)
    count = 0
    with serving(http([b"".join(pieces(pictures(50)))])) as port:
        for _ in Feed(live_address(f"http://127.0.0.1:{port}"), 20):
            count += 1
            time.sleep(0.01)
    assert count > 40
