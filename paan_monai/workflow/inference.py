"""The bundle's inference: which frames are read, and where their masks go."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from monai.data import Dataset, list_data_collate

from paan_monai.errors import at_least, refuse
from paan_monai.imaging.discovery import find_inputs
from paan_monai.imaging.formats import IMAGE_SUFFIXES
from paan_monai.imaging.masks import write_mask
from paan_monai.predict.output_folder import open_output
from paan_monai.runtime.pipeline import map_in_order
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.workflow.configs import read_configs, required, users_error
from paan_monai.workflow.start import as_written, running_parser

READERS = 2


def list_frames(dataset_dir: Any, output_dir: Any) -> list[dict[str, str]]:
    """An item for each image under ``dataset_dir``, with a ``name`` of its own for its mask."""
    if dataset_dir is None:  # a host such as MONAI Label brings its own frames
        return []
    folder, output = required("dataset_dir", dataset_dir).resolve(), required("output_dir", output_dir).resolve()
    names = find_inputs([folder], output, IMAGE_SUFFIXES)
    return [{"image": str(file), "name": name.as_posix()} for file, name in names.items()]


def mask_settings(**settings: Any) -> dict[str, Any]:
    """All that shapes a mask besides the model: these settings, and the parts that are not inference.json's own."""
    parser, usual = running_parser(), read_configs("inference")
    parts = {name: as_written(parser[name]) for name in ("network_def", "preprocessing", "inferer", "postprocessing")}
    return settings | {name: part for name, part in parts.items() if part != usual[name]}


class FrameLoader:
    """Batches that are read ahead on threads. Files that cannot be read may be skipped, and noted in ``failures``."""

    def __init__(self, dataset: Dataset, batch_size: int, skip_unreadable: bool) -> None:
        at_least(1, whole=True, batch_size=batch_size)
        self.dataset, self.batch_size, self.skip_unreadable = dataset, batch_size, skip_unreadable
        self.failures: list[str] = []

    def __iter__(self) -> Iterator[Any]:
        for items in map_in_order(self._read, range(0, len(self.dataset), self.batch_size), READERS):
            if items:
                yield list_data_collate(items)

    def _read(self, start: int) -> list[Any]:
        items = []
        for index in range(start, min(start + self.batch_size, len(self.dataset))):
            try:
                items.append(self.dataset[index])
            except RuntimeError as error:
                if not (self.skip_unreadable and (cause := users_error(error))):
                    raise
                self.failures.append(str(cause))
        return items


class MaskWriter:
    """An evaluator's handler that adds each ``pred`` to the output folder as ``masks/<name>.png``.

    It takes the frames that are done out of ``dataset``. ``settings`` are what ``mask_settings`` gives.
    """

    def __init__(
        self, dataset: Dataset, output_dir: Any, model: ModelSettings, settings: dict[str, Any], overwrite: bool
    ) -> None:
        self.dataset, self.root = dataset, required("output_dir", output_dir)
        self.model, self.settings, self.overwrite = model, settings, overwrite
        self._held = ExitStack()

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._open)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._write)
        engine.add_event_handler(Events.COMPLETED, self._close)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._close)

    def _open(self) -> None:
        items = {Path(item["image"]): item for item in self.dataset.data}
        names = {path: Path(item.get("name", path.stem)) for path, item in items.items()}
        opening = open_output(self.root, names, self.model, {"masks"}, self.settings, overwrite=self.overwrite)
        self._folder = self._held.enter_context(opening)
        self._drafts = {name: self._folder.begin(path) for path, name in self._folder.todo.items()}
        self.dataset.data = [items[path] | {"name": name} for path, name in self._folder.todo.items()]

    def _write(self, engine: Any) -> None:
        for item, output in zip(engine.state.batch, engine.state.output, strict=True):
            drafts, mask = self._drafts.pop(item["name"]), np.asarray(output["pred"]).T
            write_mask(drafts.path(f"masks/{item['name']}.png"), mask.reshape(output["segmentation"].shape))
            self._folder.publish(drafts)

    def _close(self, engine: Any, error: BaseException | None = None) -> None:
        self._held.close()
        if error:
            raise error
        refuse(getattr(engine.data_loader, "failures", []), "The masks of the other frames are written.")
