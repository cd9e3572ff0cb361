"""What stands in front of Label's routes: only this machine's own programs get in, and errors say what is wrong."""

from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from monailabel.interfaces.exception import MONAILabelException
from monailabel.interfaces.utils.app import app_instance

from paan_monai.apps.label.fine_tuning import check_label_count
from paan_monai.errors import PaanError
from paan_monai.loopback import HEADERS, REFUSAL, is_local

# Label's own pages load scripts from other sites, which would then be able to read the frames.
PAGES_THAT_FETCH = ("/", "/docs")


async def guard(request: Request, route: Callable[[Request], Awaitable[Response]]) -> Response:
    """Label alone lets every web page that the user opens read, replace and delete the frames."""
    if not is_local(request.headers):
        return JSONResponse({"detail": REFUSAL}, 403)
    if request.url.path in PAGES_THAT_FETCH:
        return RedirectResponse("/page/")
    try:
        if request.method == "POST" and request.url.path.startswith("/train"):
            frames = app_instance().datastore()
            frames.refresh()
            check_label_count(len(frames.get_labeled_images()))
        response = await route(request)
    except MONAILabelException as error:
        return JSONResponse({"detail": error.msg}, 400)
    except (PaanError, OSError) as error:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, ValueError) else 500)
    response.headers.update(HEADERS)
    return response
