"""The handler that scores an evaluation, prints Table 1 and saves the results."""

from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Engine, Events

from paan_monai.errors import InputError
from paan_monai.files import write_json
from paan_monai.imaging.masks import check_same_size
from paan_monai.ledger import Results
from paan_monai.metrics.operating_point import find_candidates
from paan_monai.metrics.protocols import check_protocol
from paan_monai.metrics.regions import match_regions
from paan_monai.reports.classes import class_tables, summarise_sets
from paan_monai.reports.groups import name_groups
from paan_monai.reports.records import LARGE_PIXELS, MAPS, MapSource, Record, save_maps, score_frame, write_index
from paan_monai.reports.results import EVALUATION_FILES, PER_IMAGE, SCORES, collect, summary_table, write_per_image
from paan_monai.reports.tables import to_text
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.workflow.classes import score_item
from paan_monai.workflow.hardware import gather, is_first_process, wait_for_processes

WORKERS = 4
Scored = tuple[Record, dict[str, Any], ModelSettings]  # with the frame's entry in the index of saved maps


class TableHandler:
    """Score each frame that an evaluator gives, then print Table 1 and write ``scores.json`` and ``per_image.csv``.

    ``engine.state.output`` is a list of dicts with ``segmentation`` (a ``Result``), ``truth`` ((H, W)
    bool), ``test_set``, ``name``, ``image_path``, ``label_path`` and maybe ``group``, which may also stand in the
    batch's items. A ``pred`` takes the place of the Result's mask. Under DDP, ranks may have any number of frames, a
    frame that two ranks scored counts once, and rank 0 writes.

    Args:
        output_dir: where the results go.
        protocol: a protocol's name, or several.
        fingerprint: that of the data, which the results carry.
        save_maps: also keep each frame's probabilities, mask and candidates in ``maps/``, for a report.
        model: what the results call the model.
        overwrite: replace an earlier evaluation's results, once the new ones are whole.
        classes: the model's, as the labels mark them, if that is not as in its training.
    """

    def __init__(
        self,
        output_dir: str | Path,
        protocol: str | Sequence[str] = "fixed",
        fingerprint: str = "",
        save_maps: bool = False,
        model: str = "PAAN",
        overwrite: bool = False,
        classes: Sequence[str] = (),
    ) -> None:
        protocols = [protocol] if isinstance(protocol, str) else list(protocol) or [""]
        self.protocols = [check_protocol(name) for name in dict.fromkeys(protocols)]
        self.output_dir, self.fingerprint, self.save_maps, self.model = Path(output_dir), fingerprint, save_maps, model
        self.overwrite, self.classes, self._held = overwrite, classes, ExitStack()
        self._pool = ThreadPoolExecutor(WORKERS)
        self._pending: deque[Future[Scored]] = deque()
        self._scored: list[Scored] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._take)
        engine.add_event_handler(Events.COMPLETED, self._finish)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._fail)
        if engine.state.epoch_length == 0:
            # A MONAI engine with no data fires no event, and the other ranks would wait for this one for ever.
            engine.run = self._run_without_frames  # type: ignore[method-assign,assignment]

    def _run_without_frames(self, *args: Any, **kwargs: Any) -> None:
        self._start()
        self._finish()

    def _start(self) -> None:
        self._results = Results(self.output_dir, EVALUATION_FILES, overwrite=self.overwrite)
        self._pending.clear()
        self._scored = []
        if is_first_process():
            self._held.enter_context(self._results.writing())
        wait_for_processes()

    def _take(self, engine: Any) -> None:
        """Frames are scored on other threads while the network runs, a few at a time so that memory stays bounded."""
        for given, output in zip(engine.state.batch, engine.state.output, strict=True):
            item = given | output
            self._drain(0 if item["truth"].size > LARGE_PIXELS else WORKERS)
            self._pending.append(self._pool.submit(self._score, item))

    def _drain(self, keep: int) -> None:
        while len(self._pending) > keep:
            self._scored.append(self._pending.popleft().result())

    def _score(self, item: Mapping[str, Any]) -> Scored:
        result, truth, test_set, name = (item[key] for key in ("segmentation", "truth", "test_set", "name"))
        mask = np.asarray(item["pred"][0]) > 0.5 if "pred" in item else result.mask
        check_same_size(item["label_path"], truth.shape, item["image_path"], mask.shape)
        image, label = (item[key] and str(Path(item[key]).absolute()) for key in ("image_path", "label_path"))
        group = item.get("group") or None
        entry = {"test_set": test_set, "name": name, "image": image, "truth": label, "group": group}
        if self.save_maps:
            save_maps(self._results.drafts / MAPS, test_set, name, result.probabilities, mask)
            candidates = find_candidates(result, truth)._asdict()
            entry["candidates"] = {key: np.asarray(value).tolist() for key, value in candidates.items()}
        scores = score_frame(result.probabilities, result.probabilities, mask, truth, [*self.protocols, "fixed"])
        classes = score_item(item, self.classes) if result.settings.classes or self.classes else None
        return Record(test_set, name, scores, match_regions(mask, truth), classes=classes), entry, result.settings

    def _finish(self) -> None:
        self._drain(0)
        frames: dict[tuple[str, str], Scored] = {}
        for record, entry, settings in gather(self._scored):
            _, first, _ = frames.setdefault((record.test_set, record.name), (record, entry, settings))
            if (first["image"], first["truth"]) != (entry["image"], entry["truth"]):
                raise InputError(f"{first['image']} and {entry['image']} are both named '{record.name}'. Rename one.")
        if not frames:
            raise InputError("there is no frame to evaluate. Give a data set with test images and masks.")
        if is_first_process():
            self._write(dict(sorted(frames.items())))
        wait_for_processes()

    def _fail(self, _: Engine, error: BaseException) -> None:
        wait(self._pending)
        self._held.__exit__(type(error), error, None)
        raise error

    def _write(self, frames: Mapping[tuple[str, str], Scored]) -> None:
        records, entries, settings = zip(*frames.values(), strict=True)
        given = {
            key: (Path(one["image"]) if one["image"] else None, one["group"]) for key, (_, one, _) in frames.items()
        }
        groups = name_groups(given)
        source = MapSource(name=self.model, fingerprint=self.fingerprint)
        for key, record, entry in zip(frames, records, entries, strict=True):
            source.records.append(replace(record, group=groups[key]))
            entry["group"] = groups[key]
        content, drafts = collect([source], self.protocols), self._results.drafts
        if settings[0].classes:
            content["classes"] = summarise_sets(source, settings[0].classes)
        with self._held:
            if self.save_maps:
                about = {"fingerprint": self.fingerprint, "protocols": self.protocols, "settings": asdict(settings[0])}
                write_index(drafts / MAPS, entries, **about)
            write_per_image(drafts / PER_IMAGE, [source], self.protocols)
            write_json(drafts / SCORES, content)
        print(*map(to_text, [summary_table(content), *class_tables(content)]), sep="\n\n", flush=True)
