"""Starting MONAI Label's server with our app, on this machine alone."""

import json
import os
import signal
import socket
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from paan_monai.apps.label.fine_tuning import History
from paan_monai.errors import InputError
from paan_monai.loopback import HOST, listen
from paan_monai.segmentation.settings import SHIPPED_MODELS, find_model


def serve(
    studies: Path,
    *,
    model: str | None = None,
    device: str = "auto",
    port: int = 8000,
    min_confidence: float | None = None,
) -> None:
    """Serve a folder of frames until interrupted. ``model`` defaults to the one last fine-tuned there, or ``accurate``.

    It sets this process's environment and working directory, through which Label configures its background tasks.
    """
    if not studies.is_dir():
        raise InputError(f"{studies}: no such folder. Give a folder of frames; it may be empty, for uploads.")
    studies = studies.resolve()
    record = History.read(studies)
    if model is None:
        model = record.rounds[-1].base if record.rounds else "accurate"
    elif model not in SHIPPED_MODELS:
        model = str(find_model(model).weights)
    listener = listen(port)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the clean-up below runs
    # Uploads, sessions and logs go to a folder that only this user can read, and that goes when the server does.
    with listener, tempfile.TemporaryDirectory(prefix="paan-label-") as scratch, chdir(scratch):
        Path("main.py").write_text("from paan_monai.apps.label.app import PolypApp\n")
        tempfile.tempdir = os.environ["TMPDIR"] = scratch
        os.environ.setdefault("PYTHONPATH", "")  # Label's background tasks fail without it
        os.environ.update(
            MONAI_LABEL_APP_DIR=scratch,
            MONAI_LABEL_STUDIES=str(studies),
            MONAI_LABEL_APP_CONF=json.dumps(
                {"model": model, "device": device, "min_confidence": json.dumps(min_confidence)}
            ),
            MONAI_LABEL_SESSION_PATH=str(Path(scratch, "sessions")),
        )
        _run(listener, scratch)


def _run(listener: socket.socket, scratch: str) -> None:
    import uvicorn
    from monailabel.config import settings

    address = f"http://{HOST}:{listener.getsockname()[1]}"
    settings.MONAI_LABEL_CORS_ORIGINS = [address]  # read by the next import; its default is every origin
    from monailabel.app import app as server
    from monailabel.interfaces.utils.app import app_instance
    from monailabel.utils.async_tasks.task import AsyncTask
    from monailabel.utils.others.generic import init_log_config

    from paan_monai.apps.label.guard import guard
    from paan_monai.apps.label.routes import router

    server.middleware("http")(guard)
    server.router.routes[:0] = router.routes  # before Label's, two of which they replace
    logs = json.loads(Path(init_log_config(None, scratch, "app.log")).read_bytes())
    logs["handlers"]["warnings"] = logs["handlers"]["console"] | {"level": "WARNING"}
    logs["root"]["handlers"] = ["warnings", "file_handler"]  # Label's lines for each request would bury the address
    config = uvicorn.Config(server, log_config=logs, access_log=False)
    app = app_instance()
    try:
        weights = app.served.segmenter().model.weights
        print(f"Serving {weights} at {address}\nOpen that address in a browser to label. Ctrl-C stops.", flush=True)
        uvicorn.Server(config).run([listener])
    finally:
        for task in ("train", "batch_infer"):
            AsyncTask.stop(task)
        app.videos.close()
        app.uncertainty.survey.close()
