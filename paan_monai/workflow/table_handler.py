"""The handler that scores an evaluation, prints Table 1 and saves the results."""

import os
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from paan_monai.errors import InputError
from paan_monai.files import write_json
from paan_monai.imaging.masks import check_same_size
from paan_monai.metrics.protocols import check_protocol
from paan_monai.reports import saved_maps
from paan_monai.reports.records import LARGE_PIXELS, Record, Source, score_frame
from paan_monai.reports.results import PER_IMAGE, SCORES, collect, summary_table, write_per_image
from paan_monai.reports.tables import to_text
from paan_monai.workflow.hardware import gather, is_first_process, wait_for_processes

WORKERS = 4
Scored = tuple[Record, dict[str, str]]  # with the frame's entry in the index of saved maps


class TableHandler:
    """Score each frame that an evaluator gives, then print Table 1 and write ``scores.json`` and ``per_image.csv``.

    ``engine.state.output`` is a list of dicts with ``segmentation`` (a ``Result``), ``truth`` ((H, W)
    bool), ``test_set``, ``name``, ``image_path`` and ``label_path``. Under DDP, ranks may have any number of frames,
    a frame that two ranks scored counts once, and rank 0 writes. Earlier results stay until the new ones are whole.

    Args:
        output_dir: where the results go.
        protocol: a protocol's name, or several.
        fingerprint: that of the data, which the results carry.
        save_maps: also keep each frame's probabilities and mask in ``maps/``, for a report.
        model: what the results call the model.
    """

    def __init__(
        self,
        output_dir: str | Path,
        protocol: str | Sequence[str] = "fixed",
        fingerprint: str = "",
        save_maps: bool = False,
        model: str = "PAAN",
    ) -> None:
        protocols = [protocol] if isinstance(protocol, str) else list(protocol) or [""]
        self.protocols = [check_protocol(name) for name in dict.fromkeys(protocols)]
        self.output_dir, self.fingerprint, self.save_maps, self.model = Path(output_dir), fingerprint, save_maps, model
        self._maps, self._new_maps = self.output_dir / saved_maps.MAPS, self.output_dir / ".partial-maps"
        self._pool = ThreadPoolExecutor(WORKERS)
        self._pending: deque[Future[Scored]] = deque()
        self._scored: list[Scored] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._take)
        engine.add_event_handler(Events.COMPLETED, self._finish)
        if engine.state.epoch_length == 0:
            # A MONAI engine with no data fires no event, and the other ranks would wait for this one for ever.
            engine.run = self._run_without_frames  # type: ignore[method-assign,assignment]

    def _run_without_frames(self, *args: Any, **kwargs: Any) -> None:
        self._start()
        self._finish()

    def _start(self) -> None:
        if self.save_maps and self._maps.exists() and not (self._maps / saved_maps.INDEX).is_file():
            raise InputError(
                f"{self._maps} was not written by an evaluation. Move it, or choose another output folder."
            )
        self._pending.clear()
        self._scored = []
        if is_first_process():
            self.output_dir.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(self._new_maps, ignore_errors=True)
        wait_for_processes()

    def _take(self, engine: Engine) -> None:
        """Frames are scored on other threads while the network runs, a few at a time so that memory stays bounded."""
        items: Any = engine.state.output
        for item in items:
            self._drain(0 if item["truth"].size > LARGE_PIXELS else WORKERS)
            self._pending.append(self._pool.submit(self._score, item))

    def _drain(self, keep: int) -> None:
        while len(self._pending) > keep:
            self._scored.append(self._pending.popleft().result())

    def _score(self, item: Mapping[str, Any]) -> Scored:
        result, truth, test_set, name = (item[key] for key in ("segmentation", "truth", "test_set", "name"))
        check_same_size(item["label_path"], truth.shape, item["image_path"], result.mask.shape)
        if self.save_maps:
            saved_maps.save_maps(self._new_maps, test_set, name, result.probabilities, result.mask)
        record = score_frame(
            test_set,
            name,
            probabilities=result.probabilities,
            mask=result.mask,
            truth=truth,
            rescaled=result.probabilities,
            protocols=self.protocols,
            details=True,
        )
        image, label = (item[key] and os.fspath(Path(item[key]).absolute()) for key in ("image_path", "label_path"))
        return record, {"test_set": test_set, "name": name, "image": image, "truth": label}

    def _finish(self) -> None:
        self._drain(0)
        frames: dict[tuple[str, str], Scored] = {}
        for record, entry in gather(self._scored):
            _, first = frames.setdefault((record.test_set, record.name), (record, entry))
            if first != entry:
                raise InputError(f"{first['image']} and {entry['image']} are both named '{record.name}'. Rename one.")
        if not frames:
            raise InputError("there is no frame to evaluate. Give a data set with test images and masks.")
        if is_first_process():
            self._write([frames[key] for key in sorted(frames)])
        wait_for_processes()

    def _write(self, frames: Sequence[Scored]) -> None:
        source = Source(name=self.model, fingerprint=self.fingerprint, records=[record for record, _ in frames])
        content = collect([source], self.protocols)
        (self.output_dir / SCORES).unlink(missing_ok=True)  # Written last, it marks a finished evaluation.
        if (self._maps / saved_maps.INDEX).is_file():
            shutil.rmtree(self._maps)
        if self.save_maps:
            saved_maps.write_index(self._new_maps, [entry for _, entry in frames], self.protocols, self.fingerprint)
            self._new_maps.rename(self._maps)
        write_per_image(self.output_dir / PER_IMAGE, [source], self.protocols)
        write_json(self.output_dir / SCORES, content)
        print(to_text(summary_table(content)), flush=True)
