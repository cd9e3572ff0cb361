"""Showing the latest overlay in a browser on this machine, as Motion JPEG."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np

from paan_monai.imaging.pictures import encode_picture
from paan_monai.loopback import HEADERS, HOST, REFUSAL, is_local, listen

PATIENCE = 10  # seconds for a browser that neither asks nor reads
_PAGES = {
    "/": (
        "text/html; charset=utf-8",
        '<!doctype html><html lang="en"><title>paan: live</title><link rel="stylesheet" href="style.css">'
        '<img src="live.mjpg" alt="The outlined picture"><p>For research, not for clinical use.</p></html>',
    ),
    "/style.css": (
        "text/css",
        "body{margin:0;background:#000;color:#aaa;font:14px sans-serif;text-align:center}p{margin:8px}"
        "img{display:block;width:100%;height:calc(100vh - 40px);object-fit:contain}",
    ),
}


class Viewer(ThreadingHTTPServer):
    """Each browser is sent the newest picture when it is ready for one, so a slow one holds nothing up."""

    def __init__(self, port: int) -> None:
        listener = listen(port)
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.url = listener, f"http://{HOST}:{listener.getsockname()[1]}"
        self._changed = threading.Condition()
        self._picture: np.ndarray | None = None
        self._ended = False

    def show(self, picture: np.ndarray | None) -> None:
        """Replace the picture, (H, W, 3) uint8 RGB. None ends the showing."""
        with self._changed:
            self._picture, self._ended = picture, picture is None
            self._changed.notify_all()

    def pictures(self) -> Iterator[np.ndarray]:
        sent = None
        while True:
            with self._changed:
                while self._picture is sent and not self._ended:
                    self._changed.wait()
                sent = self._picture
            if sent is None:
                return
            yield sent


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = PATIENCE

    def handle(self) -> None:
        with suppress(OSError):  # the browser has gone
            super().handle()

    def do_GET(self) -> None:
        if not is_local(self.headers):
            self._answer(403, "text/plain", REFUSAL)
        elif self.path in _PAGES:
            self._answer(200, *_PAGES[self.path])
        elif self.path == "/live.mjpg":
            self._answer(200, "multipart/x-mixed-replace; boundary=frame", "--frame\r\n")
            for picture in self.server.pictures():
                jpeg = encode_picture(picture, ".jpg")
                part = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n--frame\r\n"
                self.wfile.write(part % (len(jpeg), jpeg))
        else:
            self._answer(404, "text/plain", "There is no such page.")

    def _answer(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        for header in {"Content-Type": kind, **HEADERS}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: Any) -> None:
        """Requests are not worth a line among the findings."""


@contextmanager
def open_viewer(port: int) -> Iterator[Viewer]:
    """Serve on 127.0.0.1 for the block. Port 0 takes a free one."""
    with Viewer(port) as viewer:
        threading.Thread(target=viewer.serve_forever, args=[0.1], name="paan-viewer", daemon=True).start()
        try:
            yield viewer
        finally:
            viewer.show(None)
            viewer.shutdown()
