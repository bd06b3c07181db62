#!/usr/bin/env python3
"""Names the Rust files that import each other in a circle, and exits 1 if there are any.

Cargo forbids circles between crates, but not between the files of one. An import through a
re-export counts against the file that defines the item. Unit tests may import anything.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Names = tuple[str, ...]

COMMENT_OR_TEXT = re.compile(
    r"""//[^\n]*|\br(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL
)
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\s*(pub\S* )?mod \w+ \{.*?^\}", re.DOTALL | re.MULTILINE)
INLINE_MODULE = re.compile(r"^(pub\S* )?mod \w+ \{.*?^\}", re.DOTALL | re.MULTILINE)
# A file that `#[path]` borrows from another crate is checked with that crate.
BORROWED_MODULE = re.compile(r"#\[path\b[^;]+;")
MODULE_DECLARATION = re.compile(r"\bmod (\w+);")
USE_DECLARATION = re.compile(r"\buse ([^;]+);")
VISIBILITY = re.compile(r"\bpub\([^)]*\)")
QUALIFIED_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


@dataclass(eq=False)
class Module:
    """One source file of a crate."""

    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    # The path behind each name that a `use` brings in.
    imports: dict[str, Names] = field(default_factory=dict)
    # Every path that the file mentions, in a `use` or in its code.
    paths: list[Names] = field(default_factory=list)


def expand_use(tree: str) -> Iterator[tuple[str, Names]]:
    """Yields the local name and the path of each item in a tree such as `a::{b, c::d as e}`."""
    prefixes: list[Names] = [()]
    path: Names = ()
    alias = ""
    for token in re.findall(r"as \w+|\w+|[{},*]", tree + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = prefixes[-1] if path == ("self",) else prefixes[-1] + path
                yield alias or whole[-1], whole
            path = ()
            alias = ""
            if token == "}":
                prefixes.pop()
        elif token.startswith("as "):
            alias = token.removeprefix("as ")
        else:
            path += (token,)


def read_module(file: Path, parent: Module | None) -> Module:
    """Reads a file, and the files of the modules that it declares."""
    code = COMMENT_OR_TEXT.sub("", file.read_text())
    for ignored in (UNIT_TESTS, BORROWED_MODULE, VISIBILITY):
        code = ignored.sub("", code)
    # Inside an inline module, `super` is the file itself.
    code = INLINE_MODULE.sub(lambda body: re.sub(r"use super::[^;]+;", "", body[0]), code)
    module = Module(file, parent)

    for tree in USE_DECLARATION.findall(code):
        for name, path in expand_use(tree):
            module.imports[name] = path
            module.paths.append(path)
    for text in QUALIFIED_PATH.findall(USE_DECLARATION.sub("", code)):
        module.paths.append(tuple(text.split("::")))

    owns_folder = parent is None or file.name == "mod.rs"
    folder = file.parent if owns_folder else file.with_suffix("")
    for name in MODULE_DECLARATION.findall(code):
        child = folder / f"{name}.rs"
        if not child.exists():
            child = folder / name / "mod.rs"
        module.children[name] = read_module(child, module)
    return module


def defining_module(root: Module, module: Module, path: Names) -> Module | None:
    """The module that defines `path` as `module` writes it, or None if another crate does."""
    first = path[0]
    if first not in ("crate", "self", "super") and first not in module.children:
        imported = module.imports.get(first)
        if imported is None or imported[0] == first:
            return None
        return defining_module(root, module, imported + path[1:])

    for place, name in enumerate(path):
        if name == "crate":
            module = root
        elif name == "super":
            module = module.parent or root
        elif name in module.children:
            module = module.children[name]
        elif name in module.imports and name != "*":
            return defining_module(root, module, module.imports[name] + path[place + 1 :])
        elif name != "self":
            break
    return module


def walk(module: Module) -> Iterator[Module]:
    """Yields a module and all that lie below it."""
    yield module
    for child in module.children.values():
        yield from walk(child)


def find_circles(root: Module) -> list[list[str]]:
    """Gives each circle of a crate as lines that say which of its files imports which."""
    uses: dict[Module, set[Module]] = {}
    for module in walk(root):
        targets = (defining_module(root, module, path) for path in module.paths)
        uses[module] = {target for target in targets if target and target is not module}

    reaches: dict[Module, set[Module]] = {}
    for module, used in uses.items():
        reached: set[Module] = set()
        waiting = list(used)
        while waiting:
            other = waiting.pop()
            if other not in reached:
                reached.add(other)
                waiting.extend(uses[other])
        reaches[module] = reached

    circles: list[list[str]] = []
    for module, reached in reaches.items():
        members = {other for other in reached if module in reaches[other]}
        lines = []
        for member in members:
            imported = uses[member] & members
            names = sorted(str(other.file.relative_to(root.file.parent)) for other in imported)
            lines.append(f"{member.file} -> {', '.join(names)}")
        if lines and sorted(lines) not in circles:
            circles.append(sorted(lines))
    return circles


def main() -> int:
    """Checks every crate below the working directory."""
    list_roots = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    patterns = ["*src/lib.rs", "*src/main.rs", "*src/bin/*/main.rs"]
    roots = subprocess.check_output(list_roots + patterns, text=True).split()

    circles = []
    for root in roots:
        circles += find_circles(read_module(Path(root), None))
    for circle in circles:
        print(f"A circle of {len(circle)} files:", *circle, sep="\n  ")
    print(f"{len(circles)} circles of imports in {len(roots)} crates")
    return 1 if circles or not roots else 0


if __name__ == "__main__":
    sys.exit(main())
