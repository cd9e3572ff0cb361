"""Our routes beside Label's: the annotation page, and frames in a form that each client can show.

Like Label's they are coroutines, so that one request at a time touches the datastore.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse
from monailabel.endpoints.activelearning import sample
from monailabel.interfaces.utils.app import app_instance

from paan_monai.apps.label.geometry import viewers_copy
from paan_monai.errors import InputError
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask

PAGE = Path(__file__).with_name("page")
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}  # Windows' registry may say others
router = APIRouter()


@router.post("/activelearning/{strategy}")
async def next_sample(strategy: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
    """Label's answer, with a ``path`` and a ``name`` under which Slicer loads this frame and no other."""
    found = sample(strategy, params)
    if found:
        with suppress(InputError):  # inference names what is wrong with the file
            copy = _copy(found["id"])
            found |= {"path": str(copy), "name": copy.name}
    return found


@router.get("/datastore/image")
async def download(image: str) -> Response:
    """The same file, for a Slicer on another machine."""
    copy = _copy(image)
    return FileResponse(copy, filename=copy.name)


@router.get("/page/frame")
async def frame(image: str) -> Response:
    """A frame of any format as the model sees it, upright and with no colour profile."""
    return _png(cv2.cvtColor(read_frame(app_instance().frames.frame(image)), cv2.COLOR_RGB2BGR))


@router.get("/page/label")
async def label(image: str, tag: str) -> Response:
    """A label of any format as training reads it."""
    if not (path := app_instance().frames.get_label_uri(image, tag)):
        raise HTTPException(404, f"'{image}' has no label with the tag '{tag}'.")
    return _png(read_mask(path).view(np.uint8) * np.uint8(255))


@router.get("/page/")
@router.get("/page/{name}")
async def page(name: str = "index.html") -> Response:
    if (file := PAGE / name) not in PAGE.iterdir():
        raise HTTPException(404)
    return FileResponse(file, media_type=MEDIA_TYPES[file.suffix])


def _copy(image_id: str) -> Path:
    app = app_instance()
    return viewers_copy(app.frames.frame(image_id), Path(app.app_dir, "copies"))


def _png(pixels: np.ndarray) -> Response:
    return Response(cv2.imencode(".png", pixels)[1].tobytes(), media_type="image/png")
