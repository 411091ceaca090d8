"""The part of a claim's source that a reader needs: what the claim names, and what that uses."""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

from tltoolkit.files import read_text


def excerpts(file: Path, name: str | None) -> dict[Path, str]:
    """The text to show of `file`, then of each neighbour from which it imports something. PTX is too long to show."""
    if name is None:
        return {} if file.suffix == ".ptx" else {file: read_text(file)}
    parse = cache(lambda path: ast.parse(read_text(path)))
    needed: dict[Path, set[ast.stmt]] = defaultdict(set)
    pending, seen = [(file, name)], set()
    while pending:
        current, wanted = pending.pop()
        if (current, wanted) in seen:
            continue
        seen.add((current, wanted))
        for statement in parse(current).body:
            if wanted not in _defined(statement):
                continue
            needed[current].add(statement)
            pending += [(current, each) for each in _names(statement)]
            if isinstance(statement, ast.ImportFrom) and (other := file.with_name(f"{statement.module}.py")).is_file():
                pending += [(other, each.name) for each in statement.names if _alias(each) == wanted]
    return {each: _text(read_text(each), statements) for each, statements in needed.items()}


def _names(node: ast.AST) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def _alias(imported: ast.alias) -> str:
    return imported.asname or imported.name.partition(".")[0]


def _defined(statement: ast.stmt) -> list[str]:
    """The names that a statement at the top of a file sets, or may change, as `sch.bind(...)` changes `sch`."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [_alias(each) for each in statement.names]
    if isinstance(statement, ast.If) and "__name__" in _names(statement.test):
        return []
    nodes = list(ast.walk(statement))
    stored = [each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
    calls = [each.value for each in nodes if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call)]
    return stored + [name for call in calls for name in _names(call)]


def _text(source: str, statements: set[ast.stmt]) -> str:
    """In the file's order. Imports stand together, and so do statements that are neighbours in the file."""
    lines, text, last_line = source.split("\n"), "", 0
    for statement in sorted(statements, key=lambda each: each.lineno):
        first = min([statement.lineno, *(each.lineno for each in getattr(statement, "decorator_list", ()))])
        while first > last_line + 1 and lines[first - 2].startswith("#"):
            first -= 1
        is_joined = first <= last_line + 1 or isinstance(statement, ast.Import | ast.ImportFrom)
        own_lines = lines[max(first - 1, last_line) : statement.end_lineno]
        text += ("" if is_joined else "\n") + "".join(f"{line}\n" for line in own_lines)
        last_line = statement.end_lineno or first
    return text.strip("\n")
