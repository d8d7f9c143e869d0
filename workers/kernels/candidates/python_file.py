"""A candidate that is written as a Python file. The file is parsed, and never run."""

import ast
import re
from pathlib import Path
from typing import Any

from dispatch import as_json, misspelling_of
from dispatch.files import read_text
from workers.kernels.candidates.source_rules import BUILT_IN_PARAMETERS, ENTRIES, parse_source
from workers.kernels.data.datasets import refuse

# The keys that a Python file may set, each as a top-level constant.
_CONSTANTS = ("name", "contract", "parameters")


def read_python_file(path: Path) -> dict[str, Any]:
    """What the same candidate's JSON file would hold. Raises BadInput."""
    text = read_text(path).replace("\r\n", "\n")
    try:
        module = parse_source(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", error)
        refuse(path, f"is not valid Python: {reason}", f"line {getattr(error, 'lineno', 1)}")
    document: dict[str, Any] = {"name": _name_from(path)}
    not_program = [node for node in module.body if _is_main_block(node)]
    if (docstring := ast.get_docstring(module)) is not None:
        document["rationale"] = docstring
        not_program.append(module.body[0])
    for node in module.body:
        if constant := _constant_of(node, path):
            document.update(constant)
            not_program.append(node)
    _refuse_uses_of_constants([node for node in module.body if node not in not_program], document, path)
    document["source"] = _without(not_program, text, module, path)
    if "contract" not in document:
        document["contract"] = _contract_of(module, document.get("parameters"), path)
    return document


def _refuse_uses_of_constants(program: list[ast.stmt], document: dict[str, Any], path: Path) -> None:
    """They are no part of the program, which would fail on a name that its author can see defined."""
    names = [node for statement in program for node in ast.walk(statement) if isinstance(node, ast.Name)]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    constants = {key.upper() for key in _CONSTANTS if key in document} - assigned
    for name in names:
        if name.id in constants:
            advice = (
                " Use the argument `parameters`, whose values can be tuned."
                if name.id == "PARAMETERS"
                else ""
            )
            refuse(path, f"the kernel's code cannot read {name.id}.{advice}", f"line {name.lineno}")


def _without(statements: list[ast.stmt], text: str, module: ast.Module, path: Path) -> str:
    """The statements' lines are left blank, so that the line numbers in messages stay true."""
    lines = text.split("\n")
    kept = [node for node in module.body if node not in statements]
    kept_lines = {line for node in kept for line in (node.lineno, node.end_lineno)}
    for node in statements:
        if kept_lines & {node.lineno, node.end_lineno}:
            message = "has code on the same line as a constant. Give each a line of its own."
            refuse(path, message, f"line {node.lineno}")
        for index in range(node.lineno - 1, node.end_lineno or node.lineno):
            lines[index] = ""
    return "\n".join(lines)


def _name_from(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem)
    if not name[0].isalpha():
        name = f"kernel_{name}"
    return name[:80]


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _constant_of(node: ast.stmt, path: Path) -> dict[str, Any]:
    """The key and the value that a statement such as NAME = "wave" sets. Empty for any other statement."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            pass
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            pass
        case _:
            return {}
    place = f"line {node.lineno}"
    if name.lower() not in _CONSTANTS:
        if meant := misspelling_of(name.lower(), _CONSTANTS):
            refuse(path, f"unknown constant {name}. Did you mean {meant.upper()}?", place)
        return {}
    try:
        return {name.lower(): as_json(ast.literal_eval(value))}
    except (ValueError, TypeError):
        message = f"{name} may hold only literal numbers, texts, lists and dicts, as the file is not run"
        refuse(path, message, place)


def _contract_of(module: ast.Module, parameters: Any, path: Path) -> str:
    """Of two contracts that share a function, the simpler, unless a parameter that only the other reads is set."""
    functions = {node.name for node in module.body if isinstance(node, ast.FunctionDef)}
    entry_names = list(dict.fromkeys(entry.name for entry in ENTRIES.values()))
    defined = [name for name in entry_names if name in functions]
    if not defined:
        refuse(path, f"should define one of these functions: {', '.join(entry_names)}")
    if len(defined) > 1:
        refuse(
            path, f'defines {" and ".join(defined)}. Say which is the kernel, as in CONTRACT = "feature_map".'
        )
    simplest, *others = [contract for contract, entry in ENTRIES.items() if entry.name == defined[0]]
    given = set(parameters) if isinstance(parameters, dict) else set()
    unread = given - set(BUILT_IN_PARAMETERS.get(simplest, ()))
    for contract in others:
        if unread & set(BUILT_IN_PARAMETERS[contract]):
            return contract
    return simplest
