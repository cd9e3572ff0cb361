"""Nothing here can send anything: a spy stands in for each telemetry package, and sockets are refused."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import matplotlib
import pytest

from tests.bundle.commands import bundle_command

NO_SOCKETS = """
import os, sys
def refuse(event, arguments):
    if event.startswith(("socket.connect", "socket.send", "socket.getaddr", "socket.gethostby", "urllib.")):
        with open(os.environ["SPY_LOG"], "a") as log:
            print(event, file=log)
        raise PermissionError("no sockets in this test")
sys.addaudithook(refuse)
"""
OPENVINO_SPY = """
import os
class Telemetry:
    app_name = None
    def __init__(self, *arguments, **options):
        self.backend = self
    def __getattr__(self, name):
        with open(os.environ["SPY_LOG"], "a") as log:
            print(name, file=log)
        return lambda *arguments, **options: None
"""


@pytest.fixture
def watched(tmp_path):
    """Runs Python as a user who has opted out of nothing, and gives back what tried to report."""
    site, home, log = tmp_path / "site", tmp_path / "home", tmp_path / "log"
    (site / "openvino_telemetry").mkdir(parents=True)
    home.mkdir()
    log.touch()
    (site / "sitecustomize.py").write_text(NO_SOCKETS)
    (site / "openvino_telemetry" / "__init__.py").write_text(OPENVINO_SPY)
    (site / "openvino_telemetry" / "backend.py").write_text("backend_ga4 = None")
    (site / "onnxruntime.py").write_text("import os; SILENT = os.environ.get('ORT_DISABLE_TELEMETRY') == '1'")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OMP_NUM_THREADS": "1",
        "MPLCONFIGDIR": matplotlib.get_cachedir(),  # MONAI imports it, and it would list the fonts in the new home
        "PYTHONPATH": str(site),
        "SPY_LOG": str(log),
        "PAAN_CACHE": str(tmp_path / "cache"),
    }

    def run(program, *arguments):
        subprocess.run([sys.executable, "-c", program, *arguments], env=environment, check=True)
        return log.read_text().split()

    return SimpleNamespace(run=run, home=home)


def test_a_plain_import_of_openvino_reports_to_the_spy(watched):
    assert "send_event" in watched.run("import openvino")


def test_compiling_predicting_and_exporting_report_nothing_and_leave_the_home_folder_alone(
    watched, tiny_model, tmp_path
):
    program = """
import sys, numpy
from pathlib import Path
from paan_monai import Segmenter
from paan_monai.export.formats import export_model
segmenter = Segmenter(sys.argv[1], device="cpu")
segmenter(numpy.zeros((64, 80, 3), numpy.uint8))
export_model(segmenter.model, "openvino", Path(sys.argv[2]))
assert "openvino_telemetry" not in sys.modules and "onnxruntime" not in sys.modules
"""
    assert watched.run(program, tiny_model, tmp_path / "model.xml") == []
    assert list(watched.home.iterdir()) == []


def test_onnx_runtime_is_switched_off_before_it_loads(watched):
    program = "from paan_monai.runtime.offline import import_offline; assert import_offline('onnxruntime').SILENT"
    assert watched.run(program) == []


def test_tracking_a_run_with_mlflow_reports_nothing(watched, synthetic_data, tiny_recipe, tmp_path):
    options = {**tiny_recipe, "epochs": 1, "dataset_dir": synthetic_data, "output_dir": tmp_path / "run"}
    command = bundle_command("run", ["train"], "training", tracking="mlflow", **options)
    assert watched.run("import runpy; runpy.run_module('monai.bundle', run_name='__main__')", *command[3:]) == []
    with closing(sqlite3.connect(tmp_path / "run" / "mlruns.db")) as tracked:
        assert {"train_loss", "val_score"} <= {key for (key,) in tracked.execute("select key from metrics")}
    assert "MLFlowHandler" in (tmp_path / "run" / "config.json").read_text()
