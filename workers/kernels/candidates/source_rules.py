"""What a candidate's source may contain. These rules shape programs; the sandbox is what contains them."""

import ast
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from workers.kernels.records import Contract


class EntryFunction(NamedTuple):
    """The function of a candidate's program that is called."""

    name: str
    arguments: list[str]


ENTRIES: dict[Contract, EntryFunction] = {
    "feature_map": EntryFunction("feature_point", ["x", "parameters"]),
    "residual_feature_map": EntryFunction("feature_point", ["x", "parameters"]),
    "additive_feature_map": EntryFunction("coordinate_feature", ["value", "parameters"]),
    "spectral": EntryFunction("spectral_components", ["input_dimension", "parameters"]),
    "input_transform": EntryFunction("transform_point", ["x", "parameters"]),
    "residual_input_transform": EntryFunction("transform_point", ["x", "parameters"]),
    "closure": EntryFunction("closure_tree", ["parameters"]),
    "unverified": EntryFunction("kernel_matrix", ["x", "parameters"]),
}
# The parameters that trusted code reads, by contract.
BUILT_IN_PARAMETERS = {
    "residual_feature_map": ("base_kernel", "residual_weight"),
    "input_transform": ("base_kernel",),
    "residual_input_transform": ("base_kernel", "residual_base_kernel", "residual_weight"),
}
LIBRARIES = ("math", "numpy")
BANNED_CALLS = (
    "__import__",
    "breakpoint",
    "compile",
    "delattr",
    "dir",
    "eval",
    "exec",
    "getattr",
    "globals",
    "id",
    "input",
    "locals",
    "open",
    "setattr",
    "type",
    "vars",
)
# These attributes of numpy read or change global state.
_STATEFUL = ("random", "seterr", "seterrcall", "setbufsize", "set_printoptions", "set_string_function")


def source_problems(source: str, contract: Contract) -> list[str]:
    try:
        module = parse_source(source)
    except SyntaxError as error:
        return [f"line {error.lineno or 1}: {error.msg}"]
    except (ValueError, RecursionError, MemoryError) as error:
        return [f"it cannot be parsed: {error or 'too deeply nested'}"]
    found = [(node, problem) for node in ast.walk(module) for problem in _always_refused(node)]
    if contract != "unverified":
        found += [(node, problem) for node in ast.walk(module) for problem in _impure(node)]
        found += [
            (node, "the top level may hold only imports and functions")
            for node in module.body
            if not isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)
        ]
    by_line = sorted({(getattr(node, "lineno", 1), problem) for node, problem in found})
    return [*_entry_problems(module, contract), *(f"line {line}: {problem}" for line, problem in by_line)]


def is_same_program(first: str, second: str) -> bool:
    """Whether two valid sources differ only in layout, comments and docstrings."""

    def skeleton(source: str) -> str:
        module = parse_source(source)
        for node in ast.walk(module):
            if (
                isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef)
                and ast.get_docstring(node) is not None
            ):
                del node.body[0]
        return ast.dump(module)

    try:
        return skeleton(first) == skeleton(second)
    except (SyntaxError, ValueError, RecursionError):
        return False


def parse_source(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def _entry_problems(module: ast.Module, contract: Contract) -> Iterator[str]:
    name, wanted = ENTRIES[contract]
    signature = f"{name}({', '.join(wanted)})"
    entry = next(
        (node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == name), None
    )
    if entry is None:
        yield f"the contract {contract} needs a top-level function {signature}"
        return
    given = entry.args
    has_more = given.vararg or given.kwarg or given.kwonlyargs or given.defaults
    if has_more or [each.arg for each in (*given.posonlyargs, *given.args)] != wanted:
        yield f"line {entry.lineno}: the signature must be exactly {signature}"


def _always_refused(node: ast.AST) -> Iterator[str]:
    for module in _imported_modules(node):
        if module.partition(".")[0] not in LIBRARIES:
            yield f'"{module}" cannot be imported: only math and numpy can'
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in BANNED_CALLS:
        yield f"{node.func.id}() cannot be called"


def _impure(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import() | ast.ImportFrom():
            names = [*_imported_modules(node), *(alias.name for alias in node.names)]
            if any("random" in name.split(".") for name in names):
                yield "random cannot be imported"
        case ast.Global() | ast.Nonlocal():
            yield "global and nonlocal cannot be used"
        case ast.ClassDef() | ast.AsyncFunctionDef():
            yield "classes and async functions cannot be defined"
        case ast.FunctionDef() if node.decorator_list or node.args.defaults or node.args.kwonlyargs:
            yield "a function cannot have decorators, defaults or keyword-only arguments"
        case ast.Attribute() if node.attr.startswith("__") or node.attr in _STATEFUL:
            yield f'the attribute "{node.attr}" cannot be used'
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(isinstance(target, ast.Attribute) for target in targets):
                yield "an attribute cannot be assigned to"


def _imported_modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [node.module or "."]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
