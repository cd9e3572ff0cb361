"""Time `paan predict` on one image, on a folder and on video, each beside what it is measured against.

python scripts/benchmark_predict.py [--images FOLDER] [--video CLIP] [--scale]

The inputs are made from the given frames and clip (default: synthetic ones). The model cache is
warm. --scale times large inputs with their peak memory, and takes about 15 minutes on two cores.
"""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np
from timing import Cost, run_python

from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.discovery import find_files
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.job import predict_files
from paan_monai.predict.outputs import Outputs
from paan_monai.reports.tables import Table, to_text
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.result import restore
from paan_monai.segmentation.settings import ModelSettings

RATE = 25
CHUNK = 250  # images timed in one turn


def predict(source: Path, model: str, *options: str) -> Cost:
    with tempfile.TemporaryDirectory() as output:
        return run_python(
            "-m", "paan_monai", "predict", source, "-o", output, "--model", model, "--device", "cpu", *options
        )


def on_screen(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    """Fill a 4:3 screen, or the right of a wide one beside a text panel."""
    screen, panel = np.zeros((height, width, 3), np.uint8), max(0, width - height * 4 // 3)
    screen[:, panel:] = cv2.resize(rgb, (width - panel, height), interpolation=cv2.INTER_CUBIC)
    for line in range(1, 9 if panel else 0):
        cv2.putText(screen, "DOE JANE 1961", (20, line * height // 20), 0, height / 1000, (235, 235, 235), 2)
    return screen


def make_video(path: Path, frames: list[np.ndarray], size: tuple[int, int], count: int, **options: str) -> Path:
    """H.264 at a recorder's quality. Two seconds are encoded, and their packets repeated."""
    once = path.with_suffix(".once.mp4")
    with av.open(str(once), "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast", "crf": "18", **options})
        stream.codec_context.width, stream.codec_context.height = size
        for rgb in itertools.islice(itertools.cycle(frames), 2 * RATE):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(on_screen(rgb, *size), format="rgb24")))
        container.mux(stream.encode(None))
    with av.open(str(path), "w") as container, av.open(str(once)) as source:
        stream = container.add_stream_from_template(source.streams.video[0])
        for repeat in range(count // (2 * RATE)):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.dts is not None:
                    shift = int(2 * repeat / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    container.mux(packet)
    return path


def make_folder(folder: Path, files: list[Path], count: int) -> Path:
    """Links to files spread evenly over ``files``, repeated if there are too few."""
    folder.mkdir()
    for number, file in zip(range(count), itertools.cycle(files[:: max(1, len(files) // count)])):
        (folder / f"{number}{file.suffix}").symlink_to(file.resolve())
    return folder


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def start_up(image: Path, models: list[str]) -> Table:
    cases = {'python -c "import monai"': lambda: run_python("-c", "import monai")}
    cases |= {f"paan predict, one image, {model}": lambda model=model: predict(image, model) for model in models}
    cases["paan --help"] = lambda: run_python("-m", "paan_monai", "--help")
    rounds = [[case().seconds for case in cases.values()] for _ in range(4)][1:]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    rows = [[name, value, value / times[0]] for name, value in zip(cases, times, strict=True)]
    return Table(title="", header=["whole process", "seconds", "of import monai"], labels=1, rows=rows)


def folder_speed(files: list[Path], models: list[str], scratch: Path) -> Table:
    """In turns, so that a change in the machine's load hits both; the model is loaded already."""
    header = [f"{len(files)} images", "outputs", "images/s", "bare frames/s", "share of bare"]
    table = Table(title="", header=header, labels=2, digits={"images/s": 1, "bare frames/s": 1, "share of bare": 2})
    table.notes.append("Bare: Segmenter.stream, from the same frames decoded in memory to their masks.")
    choices = {"masks, overlays": Outputs(), "findings only": Outputs(masks=False, overlays=False)}
    for model in models:
        segmenter = Segmenter(model, device="cpu")
        list(segmenter.stream(files[:8]))
        bare, jobs = 0.0, dict.fromkeys(choices, 0.0)
        for start in range(0, len(files), CHUNK):
            chunk = files[start : start + CHUNK]
            frames = [read_frame(file) for file in chunk]
            bare += seconds(sum, (result.mask.any() for result in segmenter.stream(frames)))
            for name, outputs in choices.items():
                jobs[name] += seconds(predict_files, chunk, scratch / f"{model}-{start}-{name}", segmenter, outputs)
        table.rows += [[model, name, len(files) / job, len(files) / bare, bare / job] for name, job in jobs.items()]
    return table


def runs(title: str, cases: list[tuple[str, Path, int, str, list[str]]]) -> Table:
    header = [title, "model", "frames", "seconds", "frames/s", "peak MB"]
    table = Table(title="", header=header, labels=2, digits={"seconds": 1, "frames/s": 1})
    for name, source, count, model, options in cases:
        cost = predict(source, model, *options)
        table.rows.append([name, model, count, cost.seconds, count / cost.seconds, cost.megabytes])
    return table


def specks() -> Table:
    table = Table(title="", header=["1080p mask to measured polyps", "polyps", "seconds"], labels=1)
    for spacing in (12, 4):
        logits = np.full((352, 352), -5, np.float32)
        logits[::spacing, ::spacing] = 5
        result = restore(logits, Box(0, 0, 1920, 1080), (1080, 1920), ModelSettings(network={}, input_size=352))
        taken = seconds(getattr, result, "polyps")
        table.rows.append(["synthetic specks", len(result.polyps), taken])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=Path, help="a folder of frames")
    parser.add_argument("--video", type=Path, help="a clip, of which the first two seconds are used")
    parser.add_argument("--models", nargs="+", default=["accurate", "fast"], help="the last one runs video and --scale")
    parser.add_argument("--count", type=int, default=1000, help="images in the folder (default: 1000)")
    parser.add_argument("--scale", action="store_true", help="time 15 times --count images, 4K and a long video")
    parser.add_argument("--minutes", type=int, default=30, help="the long video's length (default: 30)")
    args = parser.parse_args()
    quick, count = args.models[-1], args.count

    def show(table: Table) -> None:
        print(to_text(table), end="\n\n", flush=True)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for seed in range(0 if args.images else 50):
            write_picture(scratch / "synthetic" / f"{seed}.jpg", draw_frame(seed, (530, 620))[0])
        files = find_files(args.images or scratch / "synthetic")
        clip = itertools.islice(open_clip(args.video), 2 * RATE) if args.video else ()
        frames = [frame.rgb for frame in clip] or [read_frame(file) for file in files[: 2 * RATE]]
        print(f"{os.cpu_count()} cores. Images: {args.images or 'synthetic'}. Video: {args.video or 'those images'}.\n")
        predict(files[0], quick)

        def video(name: str, size: tuple[int, int], count: int, *options: str) -> tuple[str, Path, int, str, list[str]]:
            path = scratch / f"{size[1]}-{count}.mp4"
            return name, path if path.exists() else make_video(path, frames, size, count), count, quick, [*options]

        if not args.scale:
            show(start_up(files[0], args.models))
            show(runs("video, whole process", [video("720x576 to overlay", (720, 576), 500)]))
            show(folder_speed(find_files(make_folder(scratch / "folder", files, count)), args.models, scratch))
            return
        show(specks())
        write_picture(scratch / "4k.jpg", on_screen(frames[0], 3840, 2160))
        stills = make_folder(scratch / "4k", [scratch / "4k.jpg"], 50)
        cases = [("4K images", stills, 50, model, []) for model in args.models]
        cases += [("4K images, all maps", stills, 50, quick, ["--probabilities", "--uncertainty", "--coco"])]
        cases += [video("4K video to overlay", (3840, 2160), 150)]
        cases += [
            ("images", make_folder(scratch / str(n), files, n), n, quick, []) for n in (count * 3 // 2, count * 15)
        ]
        cases += [video("720x576 to overlay", (720, 576), args.minutes * n * RATE) for n in (6, 60)]
        show(runs("whole process", cases))


if __name__ == "__main__":
    main()
