"""The zoo bundle's ``scripts`` package: the definitions that its configs lead to, copied with their comments."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from paan_monai.export import lean

PACKAGE = Path(__file__).resolve().parents[1]
UNUSED_METHODS = {"polyps", "class_map", "classify", "uncertainty", "corners", "union"}  # of Result and Box


def rename(text: str) -> str:
    """Code or a config, with this package called ``scripts``."""
    return re.sub(r"\bpaan_monai(\.export)?\b", "scripts", text)


def scripts(configs: str) -> dict[str, str]:
    """The text of each file that the configs need, by its path in the bundle."""
    paths = (path.relative_to(PACKAGE.parent) for path in PACKAGE.rglob("*.py"))
    files = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): path for path in paths}
    waiting = set(re.findall(r"paan_monai[\w.]+", configs.replace(" import ", ".")))
    for module, alias in re.findall(r"import (paan_monai[\w.]+) as (\w+)", configs):
        waiting |= {module + name for name in re.findall(rf"\b{alias}(\.\w+)", configs)}
    modules: dict[str, Module] = {}
    seen: set[str] = set()
    while waiting := waiting - seen:
        seen.add(dotted := waiting.pop())
        module, *names = dotted.split(".")
        while names and f"{module}.{names[0]}" in files:
            waiting.add(module)
            module += f".{names.pop(0)}"
        if module in files and module != "paan_monai.export":
            if module not in modules:
                modules[module] = Module(module, (PACKAGE.parent / files[module]).read_text("utf-8"))
            waiting.update(modules[module].keep(*names))
    return {rename(files[name].as_posix().replace("/export", "")): rename(modules[name].text()) for name in modules}


class Module:
    """A source file, and which of its top-level names are needed."""

    def __init__(self, name: str, source: str) -> None:
        self.name, self.lines, self.body = name, source.splitlines(), ast.parse(source).body
        self.needed: set[str] = set()
        for node in self.body:
            if isinstance(node, ast.ClassDef):
                node.body = self._without(node.body, [each for each in node.body if _binds(each) & UNUSED_METHODS])

    def keep(self, name: str = "", *attributes: str) -> Iterator[str]:
        """Keep what defines ``name``, and yield the dotted names that it uses. No name stands for the side effects."""
        self.needed.add(name)
        for node in (node for node in self.body if name in _binds(node)):
            if isinstance(node, ast.ImportFrom):
                imported = next(alias.name for alias in node.names if name == (alias.asname or alias.name))
                yield ".".join([_home(node, imported), imported, *attributes])
            else:
                used = (ast.unparse(each) for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
                yield from (f"{self.name}.{each}" for each in used)
        yield self.name

    def text(self) -> str:
        for node in self._without(self.body, [node for node in self.body if not _binds(node) & self.needed]):
            if isinstance(node, ast.ImportFrom):
                homes: dict[str, list[str]] = {}
                for alias in (alias for alias in node.names if (alias.asname or alias.name) in self.needed):
                    homes.setdefault(_home(node, alias.name), []).append(ast.unparse(alias))
                if homes != {node.module: list(map(ast.unparse, node.names))}:
                    self._erase(node.lineno - 1, node.end_lineno)
                    self.lines[node.lineno - 1] = "\n".join(f"from {k} import {', '.join(v)}" for k, v in homes.items())
        text = "\n".join(line for line in self.lines if line != "\0").strip() + "\n"
        return re.sub(r"\n{3,}(def |class |@)?", lambda gap: f"\n\n\n{gap[1]}" if gap[1] else "\n\n", text)

    def _without(self, body: list[ast.stmt], dropped: list[ast.stmt]) -> list[ast.stmt]:
        """Erase these statements, each with the decorators and comments above it, and return the others."""
        for before, node in zip([None, *body], body, strict=False):
            if before and node in dropped:
                self._erase(
                    next(i for i in range(before.end_lineno or 0, node.lineno) if self.lines[i]), node.end_lineno
                )
        return [node for node in body if node not in dropped]

    def _erase(self, start: int, stop: int | None) -> None:
        self.lines[start:stop] = ["\0"] * len(self.lines[start:stop])


def _binds(node: ast.stmt) -> set[str]:
    """The names that a statement defines, or the empty name if it has only side effects."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    parts = list(ast.walk(node))
    stored = {each.id for each in parts if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    return stored | {each.asname or each.name.split(".")[0] for each in parts if isinstance(each, ast.alias)} or {""}


def _home(node: ast.ImportFrom, name: str) -> str:
    """The module that the bundle imports ``name`` from."""
    return lean.__name__ if name in lean.STAND_INS else str(node.module)
