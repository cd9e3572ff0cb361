import http.client
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import av
import cv2
import numpy as np
import pytest

from paan_monai import Examination
from paan_monai.cli.main import main
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError, PaanError
from paan_monai.imaging import feed
from paan_monai.imaging.addresses import live_address
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.frames import read_frame
from paan_monai.predict.job import predict_files
from paan_monai.predict.live import predict_live
from paan_monai.predict.outputs import Outputs
from paan_monai.predict.viewer import open_viewer
from tests.imaging import senders
from tests.imaging.senders import LOGIN, in_time, pieces, serving
from tests.predict.reading import TABLES, contents, files, findings, rows
from tests.predict.test_folder import files_limited_to

POLYP, CLEAR = draw_frame(0)[0], draw_frame(0, polyp=False)[0]
PATTERN = "..." + "#" * 12 + "." * 28 + "#" * 12
FRAMES = [POLYP if mark == "#" else CLEAR for mark in PATTERN]
# The command itself, with the tests' stand-in for a network.
COMMAND = """
import sys
from pathlib import Path
from paan_monai.cli.main import main
from paan_monai.predict import live
from paan_monai.runtime import segmenter
from paan_monai.segmentation.settings import Model, ModelSettings
from tests.predict.conftest import ByColour
segmenter._load_backend = lambda *_: ByColour()
segmenter.find_models = lambda *_, **__: Model(Path("by-colour"), ModelSettings(network={}, input_size=128))
sys.exit(main(["predict", *sys.argv[1:]]))
"""


@pytest.fixture
def follow(out, segmenter, monkeypatch):
    """Run on a local camera, dropping no frame however busy the test machine is."""
    monkeypatch.setattr(feed, "LONGEST_DELAY", 60)
    monkeypatch.setattr(feed, "MAX_WAITING", 999)

    def run(frames=FRAMES, outputs=None, then="end", **options):
        with serving(senders.http(pieces(frames), rate=200, then=then, login=True)) as port:
            address = live_address(f"http://{LOGIN}@127.0.0.1:{port}/scope?key=s3cret")
            return predict_live(address, out, segmenter, outputs, **options)

    return run


def test_a_live_source_gives_what_its_recording_gives(follow, tmp_path, out, segmenter):
    (tmp_path / "v.ts").write_bytes(b"".join(pieces(FRAMES)))
    totals = follow(outputs=Outputs(frame_masks=True))
    predict_files([tmp_path / "v.ts"], out, segmenter, Outputs(frame_masks=True))
    live, recorded = findings(out)["files"]
    name = live["name"]
    assert (totals.frames, totals.dropped, totals.events, totals.failures) == (len(PATTERN), 0, 2, [])
    assert re.fullmatch(r"live-\d{8}-\d{6}", name) and (live["dropped"], live["error"]) == (0, None)
    assert all(frame.pop("delay") > 0 for frame in live["frames"]) and live["frames"] == recorded["frames"]
    assert str(live["events"]).replace(name, "v") == str(recorded["events"])
    written = contents(out)
    for file in (file for file in written if name in file and not file.endswith(".mp4")):
        assert written[file] == written[file.replace(name, "v")]
    assert sum(name in file for file in written) == len(PATTERN) + 3
    assert [frame.time for frame in open_clip(out / f"overlays/{name}.mp4")] == pytest.approx(np.arange(55) / 25)


def test_no_password_is_stored_or_printed(follow, out, capfd):
    assert "broke off" in follow(FRAMES[:20], then="break").failures[0]
    assert not [path for path in out.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
    address = f"rtsp://{LOGIN}@127.0.0.1:1/scope"
    for inputs in [address, address], [address.replace("rtsp", "ftp")], [f" {address}"]:
        assert main(["predict", *inputs, "-o", str(out)]) == 1
    with pytest.raises(SystemExit):
        main(["predict", "a.png", "-o", str(out), address])
    printed = "".join(capfd.readouterr())
    assert printed.count("://127.0.0.1:1") == 4 and "s3cret" not in printed


def test_a_stall_ends_the_run_with_its_findings_kept(follow, out):
    totals = follow(FRAMES[:20], then="stall", timeout=1.5)
    (entry,) = findings(out)["files"]
    assert "no frame has come" in entry["error"] and totals.failures == [entry["error"]]
    assert len(entry["frames"]) >= 18 and len(entry["events"]) == 1


def test_runs_add_to_a_folder_and_showing_writes_no_picture(follow, stills, out, segmenter):
    predict_files([stills], out, segmenter, Outputs(masks=False, overlays=False))
    shown = []
    for _ in range(2):
        assert follow(FRAMES[:20], Outputs(overlays=False), show=shown.append).files == 1
    assert files(out) == TABLES and len(shown) == 40
    assert len({entry["name"] for entry in findings(out)["files"]}) == 6 and len(rows(out / "events.csv")) == 2


def test_dropped_frames_are_counted_and_the_event_is_still_found(follow, out, monkeypatch):
    monkeypatch.setattr(feed, "LONGEST_DELAY", 0.15)
    totals = follow([POLYP] * 50, show=lambda _: time.sleep(0.15))
    assert totals.dropped > 25 and totals.frames + totals.dropped == 50 and totals.events == 1
    (entry,) = findings(out)["files"]
    times = [frame.time for frame in open_clip(out / "overlays" / f"{entry['name']}.mp4")]
    assert times == pytest.approx([frame["time"] for frame in entry["frames"]]) and entry["dropped"] == totals.dropped


def test_a_full_disk_ends_the_run_and_the_next_one_takes_it_up(follow, stills, out, segmenter):
    with files_limited_to(60_000), pytest.raises(PaanError, match="cannot write the results"):
        follow([draw_frame(seed)[0] for seed in range(200)])
    assert not predict_files([stills], out, segmenter).failures
    entry = findings(out)["files"][0]
    assert "killed or failed" in entry["error"] and 5 < len(entry["frames"]) < 200


@contextmanager
def piped(out, *options):
    """The command, reading a polyp that stays in view from standard input, once it has an event of two seconds."""
    command = [sys.executable, "-c", COMMAND, "-", "-o", str(out), *options]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        try:
            process.greeting = process.stdout.readline().decode()
            for piece in in_time(pieces([POLYP] * 50) * 20):
                os.write(process.stdin.fileno(), piece)
                if (out / "events.csv").exists() and any(float(e["last_time"]) > 2 for e in rows(out / "events.csv")):
                    break
            yield process
        finally:
            process.kill()


def test_a_killed_run_leaves_its_findings_and_the_next_run_takes_them_up(stills, out, segmenter):
    with piped(out) as process:
        process.kill()
    (event,), before = rows(out / "events.csv"), rows(out / "findings.csv")
    assert float(before[-1]["time"]) - float(event["last_time"]) < 1 and not findings(out)["complete"]
    assert read_frame(out / event["picture"]).shape == POLYP.shape
    with av.open(str(out / "overlays" / f"{event['name']}.mp4")) as video:
        assert len(list(video.decode(video=0))) > 0
    assert not predict_files([stills], out, segmenter).failures
    entry = findings(out)["files"][0]
    assert rows(out / "events.csv") == [event] and rows(out / "findings.csv")[: len(before) - 1] == before[:-1]
    assert "killed" in entry["error"] and len(entry["frames"]) >= len(before) - 1


def test_a_killed_runs_table_that_the_user_has_edited_is_not_replaced(stills, out, segmenter):
    with piped(out, "--findings-only") as process:
        process.kill()
    with (out / "findings.csv").open("a") as table:
        table.write("my note\n")
    with pytest.raises(InputError, match="lies where a result would go"):
        predict_files([stills], out, segmenter, overwrite=True)


def get(url, path, **headers):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=20)
    connection.request("GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    return closing(connection.getresponse())


def first_picture(response):
    assert response.readline() == b"--frame\r\n"
    length = int(http.client.parse_headers(response)["Content-Length"])
    return cv2.imdecode(np.frombuffer(response.read(length), np.uint8), cv2.IMREAD_COLOR)[..., ::-1].astype(int)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_ends_a_run_that_is_being_shown(out, stop):
    with piped(out, "--show") as process:
        with get(re.search(r"http://127.0.0.1:\d+", process.greeting)[0], "/live.mjpg") as response:
            picture = first_picture(response)
            process.send_signal(stop)
            assert process.wait(60) == 0
        assert re.match(rb"frames: \d+, dropped: \d+, events: 1\n", process.stdout.read()) and not process.stderr.read()
    assert (picture[..., 1] - picture[..., 0] > 15).sum() > 30
    assert findings(out)["complete"] and findings(out)["files"][0]["error"] is None


def test_only_this_machines_own_pages_see_the_picture():
    with open_viewer(0) as viewer:
        viewer.show(POLYP)
        assert viewer.socket.getsockname()[0] == "127.0.0.1"
        for foreign in {"Host": "other.example"}, {"Origin": "http://other.example"}, {"Sec_Fetch_Site": "cross-site"}:
            with get(viewer.url, "/live.mjpg", **foreign) as response:
                assert response.status == 403
        with get(viewer.url, "/../findings.csv") as response:
            assert response.status == 404
        with get(viewer.url, "/live.mjpg", Sec_Fetch_Site="same-origin") as response:
            assert response.headers["Cache-Control"] == "no-store"
            assert np.abs(first_picture(response) - POLYP).mean() < 4
        with pytest.raises(InputError, match="Choose another with --port"), open_viewer(viewer.socket.getsockname()[1]):
            pass


def test_users_own_frames_give_the_same_events_from_one_reused_buffer(segmenter):
    examination, buffer = Examination(segmenter), np.empty_like(POLYP)
    for number, rgb in enumerate(FRAMES):
        buffer[:] = rgb
        step = examination.add(buffer, time=number / 25)
    assert [(event.event, event.first_frame, event.last_frame) for event in examination.events] == [
        (1, 3, 14),
        (2, 43, 54),
    ]
    assert step.tracks == examination.events[1:] and examination.events[0].best.picture.shape == POLYP.shape
    with pytest.raises(InputError, match="later than the last"):
        examination.add(POLYP, time=0)
    with pytest.raises(InputError, match="one shape"):
        examination.add(POLYP[:100], time=9)
