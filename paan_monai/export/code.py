"""The bundle's ``scripts`` package: the modules of this package that its configs need, under that name."""

import re
from collections.abc import Iterator
from pathlib import Path

from paan_monai import __version__
from paan_monai.files import write_text

PACKAGE = Path(__file__).resolve().parents[1]
DOTTED_NAME = re.compile(r"\bpaan_monai((?:\.\w+)+)")
FROM_IMPORT = re.compile(r"\bfrom (paan_monai[\w.]*) import (\([^)]*\)|.*)")
INIT = f'''"""Generated from paan-monai by `paan export --format bundle`."""

import sys
from pathlib import Path

__version__ = "{__version__}"

# MONAI Label unloads this package and takes one copy of its folder off the path, before our readers are imported.
if sys.path.count(_root := str(Path(__file__).parents[1])) < 2:
    sys.path.append(_root)
'''


def rename(text: str) -> str:
    """Code or a config, with this package called ``scripts``."""
    return re.sub(r"\bpaan_monai\b", "scripts", text)


def write_scripts(configs: str, folder: Path) -> None:
    """Write every file that the text of the configs leads to, directly or through other files."""
    waiting, written = set(_named_files(configs)), set()
    while waiting:
        source = waiting.pop()
        text = source.read_text(encoding="utf-8")
        write_text(folder / source.relative_to(PACKAGE), rename(text))
        written.add(source)
        waiting |= set(_named_files(text)) - written
    write_text(folder / "__init__.py", INIT)


def _named_files(text: str) -> Iterator[Path]:
    """A module's name stands for its file, and a package's for all of it: it may choose a module as it runs."""
    text = FROM_IMPORT.sub(lambda found: " ".join(f"{found[1]}.{name}" for name in re.findall(r"\w+", found[2])), text)
    for name in DOTTED_NAME.findall(text):
        path = PACKAGE
        for part in name.split(".")[1:]:
            if (path / f"{part}.py").is_file():
                yield path / f"{part}.py"
                break
            if not (path / part / "__init__.py").is_file():
                break
            path /= part
            yield path / "__init__.py"
        else:
            yield from (file for file in path.rglob("*.*") if file.is_file() and file.suffix != ".pyc")
