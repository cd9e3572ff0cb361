"""The application on the MONAI Deploy App SDK: one operator picks the endoscopy files, and the next segments them."""

import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator, OperatorSpec

from paan_monai.apps.deploy.selection import Selection, reserve_report, select_endoscopy, write_report
from paan_monai.predict.findings import Totals
from paan_monai.predict.job import predict_files
from paan_monai.predict.outputs import Outputs
from paan_monai.runtime.segmenter import Segmenter


class EndoscopySelectorOperator(Operator):
    """Emits a folder's ``Selection``. The SDK's own loader holds every file in memory, and drops damaged ones."""

    def __init__(self, fragment: Application, *args: Any, folder: Path, exclude: Path, **kwargs: Any) -> None:
        self.folder, self.exclude = folder, exclude
        self.selection = Selection()
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("selection")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        self.selection = select_endoscopy(self.folder, self.exclude)
        op_output.emit(self.selection, "selection")


class PolypSegmentationOperator(Operator):
    """Runs the job of ``paan predict`` on a ``Selection``: a SEG for each file, the findings, and what was left."""

    def __init__(self, fragment: Application, *args: Any, job: Callable[..., Totals], **kwargs: Any) -> None:
        self.job = job
        self.summary = Totals()
        self.begun, self.interrupted = threading.Event(), threading.Event()
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("selection")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        self.begun.set()
        selection: Selection = op_input.receive("selection")
        if selection.endoscopy:
            self.summary = self.job(selection, self._check)

    def _check(self, progress: str) -> None:
        if self.interrupted.is_set():
            raise KeyboardInterrupt


class PolypApplication(Application):
    """After a run, ``selector.selection`` and ``segmentation.summary`` tell what became of each file."""

    def __init__(
        self, folder: Path, output: Path, segmenter: Segmenter, wanted: Outputs, *, overwrite: bool = False
    ) -> None:
        def job(selection: Selection, progress: Callable[[str], None]) -> Totals:
            report = reserve_report(output)
            summary = predict_files(selection.endoscopy, output, segmenter, wanted, progress, overwrite=overwrite)
            write_report(report, folder, selection)
            return summary

        super().__init__([sys.executable])
        once = CountCondition(self, 1)
        self.selector = EndoscopySelectorOperator(self, once, folder=folder, exclude=output, name="select")
        self.segmentation = PolypSegmentationOperator(self, job=job, name="segment")

    def compose(self) -> None:
        self.add_flow(self.selector, self.segmentation)

    def run_interruptibly(self) -> None:
        """Like ``run``, but Ctrl-C and SIGTERM let the job write its findings. Holoscan would kill it in 3 seconds."""
        with ThreadPoolExecutor(1) as pool:
            try:
                running = pool.submit(self.run)
                while not (self.segmentation.begun.wait(0.01) or running.done()):
                    pass
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, signal.default_int_handler)
                running.result()
            finally:
                self.segmentation.interrupted.set()
