"""What every server of ours does so that only this machine's own programs see the frames."""

import socket
from collections.abc import Mapping
from email.message import Message

from paan_monai.errors import InputError

HOST = "127.0.0.1"
LOCAL_NAMES = (HOST, "localhost")
HEADERS = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'", "Cache-Control": "no-store"}
REFUSAL = "This server does not answer web pages, or requests to other names."


def listen(port: int) -> socket.socket:
    """A socket that listens on this machine alone. Port 0 takes a free one."""
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {HOST}:{port} ({error}). Choose another with --port.") from None


def is_local(headers: Mapping[str, str] | Message) -> bool:
    """Browsers name the page behind a request in these headers, and the name it used for this machine in Host."""
    host = headers.get("host", "")
    return (
        host.partition(":")[0] in LOCAL_NAMES
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    )
