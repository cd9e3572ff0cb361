"""The bundle's inference: which frames are read, and where their masks go."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from monai.data import Dataset, list_data_collate

from paan_monai.errors import refuse
from paan_monai.imaging.discovery import find_inputs
from paan_monai.imaging.formats import IMAGE_SUFFIXES
from paan_monai.imaging.masks import write_mask
from paan_monai.predict.output_folder import open_output
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.workflow.options import required, users_error


def list_frames(dataset_dir: Any, output_dir: Any) -> list[dict[str, str]]:
    """An item for each image under ``dataset_dir``, with a ``name`` of its own for its mask."""
    folder, output = required("dataset_dir", dataset_dir).resolve(), required("output_dir", output_dir).resolve()
    names = find_inputs([folder], output, IMAGE_SUFFIXES)
    return [{"image": str(file), "name": name.as_posix()} for file, name in names.items()]


class ReadableFrames:
    """A loader of one frame a batch, which notes the files that cannot be read in ``failures`` and goes on."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.failures: list[str] = []

    def __iter__(self) -> Iterator[Any]:
        for index in range(len(self.dataset)):
            try:
                item = self.dataset[index]
            except RuntimeError as error:
                if not (cause := users_error(error)):
                    raise
                self.failures.append(str(cause))
            else:
                yield list_data_collate([item])


def write_masks(
    evaluator: Engine, frames: ReadableFrames, output_dir: Any, model: ModelSettings, settings: dict, overwrite: bool
) -> None:
    """Run ``evaluator`` on the frames that are not done, and add each result as ``output_dir/masks/<name>.png``."""
    names = {Path(item["image"]): Path(item["name"]) for item in frames.dataset.data}
    root = required("output_dir", output_dir)
    with open_output(root, names, model, {"masks"}, settings, overwrite=overwrite) as folder:
        pending = {name: folder.begin(source) for source, name in folder.todo.items()}
        frames.dataset.data = [{"image": str(source), "name": name} for source, name in folder.todo.items()]

        def write(engine: Any) -> None:
            for item, output in zip(engine.state.batch, engine.state.output, strict=True):
                drafts = pending[item["name"]]
                write_mask(drafts.path(f"masks/{item['name']}.png"), output["segmentation"].mask)
                folder.publish(drafts)

        with evaluator.add_event_handler(Events.ITERATION_COMPLETED, write):
            if pending:
                evaluator.run()  # type: ignore[call-arg]
    refuse(frames.failures, "The masks of the other frames are written.")
