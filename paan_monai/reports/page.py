"""The frame and look that every HTML page shares. A page is one file, and its policy forbids the network."""

import base64
import hashlib
from pathlib import Path
from string import Template

from paan_monai import __version__

TEMPLATES = Path(__file__).with_name("templates")


def template(name: str) -> str:
    return (TEMPLATES / name).read_text("utf-8")


def whole_page(title: str, body: str, style: str, script: str = "") -> str:
    """Wrap the HTML of ``body``. Only a page with a ``script`` may run one, and show the pictures and videos beside it.

    This does without Jinja, which takes longer to load than the page of a prediction takes to write.
    """
    policy = "img-src data:"
    if script:
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy += f" 'self' file:; media-src 'self' file:; script-src 'sha256-{digest}'"
        body += f"<script>{script}</script>"
    parts = {"title": title, "body": body, "style": template("page.css") + style, "policy": policy}
    return Template(template("page.html")).substitute(parts, version=__version__)
