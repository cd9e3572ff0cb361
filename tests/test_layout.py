import ast
import re
from pathlib import Path

import paan_monai

ROOT = Path(paan_monai.__file__).parent
ORDER = "imaging segmentation metrics data reports networks runtime predict workflow export study apps cli".split()  # noqa: SIM905


def imports(package):
    for file in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                yield from ((file.name, name) for name in names)


def test_imports_run_one_way():
    for place, package in enumerate(ORDER):
        banned = [f"paan_monai.{later}" for later in ORDER[place + 1 :]] + ["torch", "monai"] * (place < 5)
        assert [found for found in imports(package) if found[1].startswith(tuple(banned))] == []


def test_the_top_level_modules_import_no_package():
    shared = [file for file in ROOT.glob("*.py") if not file.name.startswith("__")]
    pattern = rf"paan_monai\.({'|'.join(ORDER)})\b"
    assert shared and [file.name for file in shared if re.search(pattern, file.read_text("utf-8"))] == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ +(.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_docs_link_to_files_and_headings_that_exist():
    pages = [page for folder in (".", "docs", "bundle/docs") for page in (ROOT.parent / folder).glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page))]
    assert links and [(page.name, link) for page, link in links if not resolves(page, link)] == []
