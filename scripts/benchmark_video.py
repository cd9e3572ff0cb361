"""Time `paan predict` on a live source and on 1080p files.

python scripts/benchmark_video.py [--video CLIP] [--old CHECKOUT] [--parts live files profile] [--minutes 10]

live: this process sends 720x576 H.264 at 25 frames a second over HTTP on 127.0.0.1, once for each model.
files: whole processes on 1080p, in turns with those of an earlier checkout and its own `fast`.
profile: the CPU time of each step for a 1080p frame.
The video is the first two seconds of CLIP (default: synthetic frames), enlarged and repeated.
"""

import argparse
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import cv2
import numpy as np
import psutil
from benchmark_predict import RATE, make_video, predict

from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.video_writer import write_video
from paan_monai.predict.outputs import draw_overlay
from paan_monai.reports.tables import Cell, Table, to_text
from paan_monai.segmentation.field_of_view import find_field_of_view
from paan_monai.segmentation.prepare import prepare_frame
from paan_monai.segmentation.result import restore
from paan_monai.segmentation.tissue import find_tissue

ROUNDS = 3
CHOICES = {"findings": ["--findings-only"], "overlay": []}


def send(listener: socket.socket, video: Path, sent: list[float]) -> None:
    """Answer one caller with the video as MPEG-TS, each frame at its time, which is noted in ``sent``."""
    with listener.accept()[0] as connection, connection.makefile("wb", 0) as pipe, av.open(str(video)) as source:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.recv(1 << 16)
        pipe.write(b"HTTP/1.0 200 OK\r\n\r\n")
        with av.open(pipe, "w", "mpegts", {"flush_packets": "1"}) as target:
            stream, start = target.add_stream_from_template(source.streams.video[0]), time.monotonic()
            for number, packet in enumerate(packet for packet in source.demux(video=0) if packet.size):
                time.sleep(max(0, start + number / RATE - time.monotonic()))
                sent.append(time.monotonic())
                packet.stream = stream
                target.mux(packet)


def follow(video: Path, model: str, output: Path) -> list[Cell]:
    """The delay from decoding is the command's own record. That from sending is seen from here, in findings.csv."""
    sent: list[float] = []
    seen: dict[int, float] = {}
    memory: list[int] = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send, args=[listener, video, sent], daemon=True).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", "paan_monai", "predict", address, "-o", output, "--model", model]
        with psutil.Popen([*command, "--device", "cpu"], stdout=subprocess.DEVNULL) as process:
            while not sent and process.poll() is None:
                time.sleep(0.01)
            with (output / "findings.csv").open() as table:
                _, rest = table.readline(), ""
                while process.poll() is None:
                    *rows, rest = (rest + table.read()).split("\n")
                    for row in rows:
                        seen.setdefault(int(row.split(",")[2]), time.monotonic())
                    if len(sent) > RATE * (len(memory) + 0.5):
                        memory.append(process.memory_info().rss >> 20)
                    time.sleep(0.005)
    if process.returncode:
        sys.exit(process.returncode)
    (entry,) = json.loads((output / "findings.json").read_bytes())["files"]
    delays = [1000 * frame["delay"] for frame in entry["frames"]]
    first, *_, last = np.array_split([1000 * (seen[number] - sent[number]) for number in seen], 10)
    figures = [*np.percentile(delays, [50, 95, 100]), np.percentile(first, 95), np.percentile(last, 95)]
    counts = [len(sent), len(sent) - len(delays), len(entry["events"])]
    return [model, *counts, *map(round, figures), memory[len(memory) // 10], memory[len(memory) // 2], memory[-1]]


def live(frames: list[np.ndarray], models: list[str], minutes: float, scratch: Path) -> Table:
    header = ["live", "sent", "dropped", "events", "median ms", "95% ms", "most ms", "early ms", "late ms"]
    table = Table(title="", header=[*header, "MB at 10%", "at 50%", "at the end"], labels=1)
    table.notes.append("Median, 95% and most: from a frame's decoding to its row in findings.csv.")
    table.notes.append("Early and late: the 95th percentile from its sending, in the first and the last tenth.")
    video = make_video(scratch / "live.mp4", frames, (720, 576), round(minutes * 60 * RATE), tune="zerolatency")
    table.rows = [follow(video, model, scratch / f"live-{number}") for number, model in enumerate(models)]
    return table


def files(video: Path, count: int, model: str, old: Path | None) -> Table:
    def now(*options: str) -> Any:
        return predict(video, model, *options)

    def before(*options: str) -> Any:
        with chdir(str(old)), patch.dict(os.environ, PYTHONPATH=str(old)):
            return predict(video, "fast", *options)

    versions = {"this": now} | ({"old": before} if old else {})
    for run in versions.values():
        run("--findings-only")  # which compiles the model
    cases = list(itertools.product(CHOICES, versions))
    costs = np.median([[versions[version](*CHOICES[to]) for to, version in cases] for _ in range(ROUNDS)], axis=0)
    header = [f"{count} frames of 1080p to", "version", "frames/s", "CPU ms a frame", "cores busy", "peak MB"]
    table = Table(title="", header=header, labels=2, digits={"frames/s": 1, "CPU ms a frame": 1, "cores busy": 2})
    table.notes.append(f"Whole processes, start-up included; the median of {ROUNDS}.")
    for case, (seconds, cpu, megabytes) in zip(cases, costs.tolist(), strict=True):
        table.rows.append([*case, count / seconds, 1000 * cpu / count, cpu / seconds, int(megabytes)])
    return table


def profile(video: Path, model: str, scratch: Path) -> Table:
    cv2.setNumThreads(0)
    segmenter, clip, spent = Segmenter(model, device="cpu"), open_clip(video), dict[str, list[float]]()
    frames, network, settings = iter(clip), segmenter.backend.engine(many=True), segmenter.settings

    def step(name: str, work: Callable[..., Any], *arguments: object) -> Any:
        start = time.process_time()
        value = work(*arguments)
        spent.setdefault(name, []).append(time.process_time() - start)
        return value

    with write_video(scratch / "profile.mp4", clip) as overlay:
        for _ in range(4 * RATE):
            frame = step("decode to RGB", next, frames)
            box = step("field of view", find_field_of_view, frame.rgb)
            pixels = step("resize", prepare_frame, frame.rgb, settings.input_size, box).pixels
            logits = step("network", network, pixels)
            result = step("mask and polyps", restore, logits, box, clip.shape, settings)
            step("mask and polyps", getattr, result, "polyps")
            shape = step("overlay: the tissue's shape", find_tissue, box.crop(frame.rgb))
            picture = step("overlay: draw", draw_overlay, frame.rgb, result, shape)
            step("overlay: encode", overlay.write, picture, frame.time, frame.duration)
    rows: list[list[Cell]] = [
        [name, 1000 * sum(times[len(times) // 2 :]) / (2 * RATE)] for name, times in spent.items()
    ]
    return Table(title="", header=["a 1080p frame", "CPU ms"], labels=1, rows=rows, digits={"CPU ms": 1})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = ["live", "files", "profile"]
    parser.add_argument("--video", type=Path, help="a clip")
    parser.add_argument("--old", type=lambda text: Path(text).resolve(), help="a checkout of an earlier commit")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", default=["fast", "accurate"], help="files and profile use the first")
    parser.add_argument("--minutes", type=float, default=10, help="of live video for each model (default: 10)")
    parser.add_argument("--frames", type=int, default=500, help="of 1080p, in fifties from 100 (default: 500)")
    args = parser.parse_args()

    clip = itertools.islice(open_clip(args.video), 2 * RATE) if args.video else ()
    frames = [frame.rgb for frame in clip] or [np.roll(draw_frame(0, (480, 560))[0], n, 1) for n in range(2 * RATE)]
    print(f"{os.cpu_count()} cores. Video: {args.video or 'synthetic'}.\n")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if "live" in args.parts:
            print(to_text(live(frames, args.models, args.minutes, scratch)), end="\n\n", flush=True)
        if {"files", "profile"} & {*args.parts}:
            video = make_video(scratch / "1080.mp4", frames, (1920, 1080), args.frames)
        if "files" in args.parts:
            print(to_text(files(video, args.frames, args.models[0], args.old)), end="\n\n", flush=True)
        if "profile" in args.parts:
            print(to_text(profile(video, args.models[0], scratch)))


if __name__ == "__main__":
    main()
