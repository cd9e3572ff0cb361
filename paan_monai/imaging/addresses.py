"""What names a live source, and what may be said of it: an address can hold a password in any part but its host."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from paan_monai.errors import InputError
from paan_monai.loopback import HOST, LOCAL_NAMES

# The protocols that FFmpeg may use for each scheme. None of them reads a file.
SCHEMES = {
    "rtsp": "tcp,udp,rtp",
    "rtsps": "tls,tcp,udp,rtp",
    "http": "http,https,tls,tcp",
    "https": "https,tls,tcp",
    "udp": "udp",
}
DEVICE_PREFIXES = ("avfoundation", "dshow")  # on macOS and Windows, where a device has no path
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Address:
    """A live source. Only its ``label`` may be printed or stored; the rest is for FFmpeg."""

    label: str
    url: str = field(repr=False)
    options: dict[str, str] = field(repr=False)
    format: str | None = None


def without_secrets(text: str) -> str:
    """An address cut down to its scheme, host and port. Any other text stays as it is."""
    if not (match := _URL.search(text)):
        return text
    scheme, authority, rest = match.groups()
    host = authority.rpartition("@")[2]
    sure = "@" not in rest and re.fullmatch(r"([\w.-]*|\[[\da-fA-F:]+\])(:\d+)?", host)  # or it may be the password
    return f"{text[: match.start()]}{scheme}://{host if sure else '...'}"


def live_address(text: str) -> Address | None:
    """The live source that ``text`` names, or None if it is to be taken as a file or folder."""
    if text == "-":
        return Address("standard input", "pipe:0", {"protocol_whitelist": "pipe"})
    if match := _URL.match(text):
        scheme, label = match[1].lower(), without_secrets(text)
        if scheme not in SCHEMES:
            raise InputError(f"{label}: cannot be read. An address starts with {'://, '.join(SCHEMES)}://.")
        options = {"protocol_whitelist": SCHEMES[scheme]}
        if scheme == "udp" and match[2].lstrip("@").partition(":")[0] in LOCAL_NAMES:
            options["localaddr"] = HOST  # or FFmpeg listens to the whole network
        return Address(label, scheme + text[len(scheme) :], options)
    prefix, _, name = text.partition(":")
    if name and prefix in DEVICE_PREFIXES:
        return Address(text, name, {}, prefix)
    if Path(text).is_char_device():
        return Address(text, text, {}, "v4l2")
    if Path(text).is_fifo():
        return Address(text, f"file:{text}", {"protocol_whitelist": "file"})
    return None
