"""Running the real hosts, each in the environment that its script under scripts/ installs."""

import importlib
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
import pytest

ROOT = Path(__file__).parents[2]
# Loaded by every Python process of a host. It notes and stops any look-up of, or connection to, another machine.
WATCHER = """
import sys

def watch(event, arguments):
    address = {"socket.connect": arguments[1:], "socket.sendto": arguments[1:], "socket.getaddrinfo": [arguments]}
    for place in address.get(event, ()):
        if isinstance(place, tuple) and place[0] not in (None, "127.0.0.1", "localhost"):
            with open(__file__ + ".log", "a") as log:
                print(event, place, file=log)
            raise OSError("this test allows no network")

sys.addaudithook(watch)
"""


def environment_of(host):
    """The host's environment. Without it the test skips, unless the variable that names it is set."""
    variable = f"PAAN_{host.upper()}_VENV"
    folder = Path(os.environ.get(variable) or ROOT / f".venv-{host}").absolute()
    if not (folder / "bin" / "paan").exists():
        (pytest.fail if os.environ.get(variable) else pytest.skip)(f"{folder} is missing: run scripts/install-{host}")
    return folder


@contextmanager
def offline(folder):
    """Yield variables for a host's process, and afterwards check that it tried to reach no other machine."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(WATCHER)
    yield os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}", "TMPDIR": str(folder)}
    attempts = folder / "sitecustomize.py.log"
    assert not attempts.exists(), attempts.read_text()


def from_label(module):
    """Import a module of Label's environment that needs nothing else of it."""
    sys.path.append(str(next(environment_of("label").glob("lib/python*/site-packages"))))
    try:
        return importlib.import_module(module)
    finally:
        sys.path.pop()


def label_client(url, folder):
    return from_label("monailabel.client").MONAILabelClient(url, str(folder), "tester")


@contextmanager
def running(command, folder, ready):
    """Start a server, wait until its output matches ``ready``, and yield the process and the match."""
    log = folder / "server.log"
    with offline(folder / "scratch") as variables, log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=variables, cwd=folder)
        try:
            until(lambda: process.poll() is not None or re.search(ready, log.read_text(), re.DOTALL))
            assert process.poll() is None, log.read_text()
            yield process, re.search(ready, log.read_text(), re.DOTALL)
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(60)
            finally:
                process.kill()
                print(log.read_text()[-6000:])


@contextmanager
def label_server(studies, folder, *options, port=0):
    """Yield a client of `paan label`, with the server's ``process`` and ``url``."""
    command = [environment_of("label") / "bin" / "paan", "label", studies, "--port", port, *options]
    with running(command, folder, r"at (http://\S+).*startup complete") as (process, match):
        client = label_client(match[1], folder)
        client.process, client.url = process, match[1]
        yield client
    assert process.returncode == 0
    assert not list((folder / "scratch").glob("paan-label-*")), "uploads were left behind"


def refused(call, *arguments, **options):
    """The message with which the server refuses a client's call."""
    with pytest.raises(Exception, match="Status: 400") as caught:
        call(*arguments, **options)
    return caught.value.msg


def run_deploy(folder, *arguments, program=("paan", "deploy")):
    command = [environment_of("deploy") / "bin" / program[0], *program[1:], *arguments]
    with offline(folder / "scratch") as variables:
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables, cwd=folder)


def until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it took too long"
        time.sleep(0.1)
    return value


def read_seg(path, source):
    """A SEG's masks as (frames, H, W) bool, placed by its references to the source's frames."""
    seg, source = pydicom.dcmread(path), pydicom.dcmread(source, stop_before_pixels=True)
    assert (seg.Modality, seg.StudyInstanceUID) == ("SEG", source.StudyInstanceUID)
    masks = np.zeros((int(source.get("NumberOfFrames", 1)), source.Rows, source.Columns), bool)
    stored = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for mask, frame in zip(stored, seg.PerFrameFunctionalGroupsSequence, strict=True):
        reference = frame.DerivationImageSequence[0].SourceImageSequence[0]
        assert reference.ReferencedSOPInstanceUID == source.SOPInstanceUID
        masks[int(reference.get("ReferencedFrameNumber", 1)) - 1] = mask
    return masks


def dice(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    assert first.shape == second.shape
    return 2 * (first & second).sum() / (first.sum() + second.sum())
