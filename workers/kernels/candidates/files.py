"""A candidate from a JSON, YAML or Python file, or from what another stage hands over."""

import ast
import re
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem, as_json, misspelling_of, parse
from dispatch.files import read_document, read_text
from workers.kernels.candidates.source_rules import ENTRIES, parse_source
from workers.kernels.data.datasets import refuse
from workers.kernels.records import CandidateBundle

# The parameters that trusted code reads, by contract.
_BUILT_IN_PARAMETERS = {
    "residual_feature_map": ("base_kernel", "residual_weight"),
    "input_transform": ("base_kernel",),
    "residual_input_transform": ("base_kernel", "residual_base_kernel", "residual_weight"),
}
# The keys that a Python file may set, each as a top-level constant.
_CONSTANTS = ("name", "contract", "parameters")


def read_candidate(path: Path) -> CandidateBundle:
    """In a file every unknown key is an error. Raises BadInput."""
    document = _python_document(path) if path.suffix.lower() == ".py" else read_document(path)
    _require_object(document, path)
    # An archive's record holds the id, which follows from the rest.
    document.pop("candidate_id", None)
    return with_checked_parameters(parse(CandidateBundle, document, path), path)


def parse_candidate(document: Any, source: object) -> CandidateBundle:
    """A model or another stage may say more than the candidate, so only a misspelt key is an error."""
    _require_object(document, source)
    fields = CandidateBundle.model_fields
    absent = [key for key in ("name", "contract", "source", "parameters") if key not in document]
    kept = {
        key: value
        for key, value in document.items()
        if key in fields or key == "params" or misspelling_of(key, absent)
    }
    return with_checked_parameters(parse(CandidateBundle, kept, source), source)


def with_checked_parameters(candidate: CandidateBundle, source: object) -> CandidateBundle:
    """Raises BadInput for a misspelt parameter, whose default would otherwise be scored in its place."""
    try:
        nodes = list(ast.walk(parse_source(candidate.source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # Verification reports this, with its line.
        return candidate
    built_in = _BUILT_IN_PARAMETERS.get(candidate.contract, ())
    mentioned = {node.value for node in nodes if isinstance(node, ast.Constant)}
    optional = {*built_in, *filter(None, map(_key_of_get, nodes))}
    for key in candidate.parameters.keys() - mentioned - set(built_in):
        if meant := misspelling_of(key, optional - candidate.parameters.keys()):
            refuse(source, f'nothing reads the parameter "{key}". Did you mean "{meant}"?')
    return candidate


def _key_of_get(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(value=str(key)), *_]):
            return key
    return None


def _require_object(document: Any, source: object) -> None:
    if not isinstance(document, dict):
        raise BadInput(Problem("should be an object with name, contract and source", str(source)))


def _python_document(path: Path) -> dict[str, Any]:
    """The file is parsed, and never run. What is not part of the program is blanked, so line numbers stay true."""
    text = read_text(path).replace("\r\n", "\n")
    try:
        module = parse_source(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        refuse(
            path,
            f"is not valid Python: {getattr(error, 'msg', error)}",
            f"line {getattr(error, 'lineno', 1)}",
        )
    document: dict[str, Any] = {"name": _name_from(path)}
    blanked = [node for node in module.body if _is_main_block(node)]
    if (docstring := ast.get_docstring(module)) is not None:
        document["rationale"] = docstring
        blanked.append(module.body[0])
    for node in module.body:
        if constant := _constant_of(node, path):
            document.update(constant)
            blanked.append(node)
    lines = text.split("\n")
    kept_lines = {
        line for node in module.body if node not in blanked for line in (node.lineno, node.end_lineno)
    }
    for node in blanked:
        if kept_lines & {node.lineno, node.end_lineno}:
            refuse(
                path,
                "has code on the same line as a constant. Give each a line of its own.",
                f"line {node.lineno}",
            )
        for index in range(node.lineno - 1, node.end_lineno or node.lineno):
            lines[index] = ""
    document["source"] = "\n".join(lines)
    if "contract" not in document:
        document["contract"] = _contract_of(module, document.get("parameters"), path)
    return document


def _name_from(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem)
    return (name if name[0].isalpha() else f"kernel_{name}")[:80]


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _constant_of(node: ast.stmt, path: Path) -> dict[str, Any]:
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
        refuse(
            path,
            f"{name} may hold only literal numbers, texts, lists and dicts, as the file is not run",
            place,
        )


def _contract_of(module: ast.Module, parameters: Any, path: Path) -> str:
    """Two contracts may share a function. Then it is the simplest that reads every built-in parameter given."""
    functions = {node.name for node in module.body if isinstance(node, ast.FunctionDef)}
    entries = list(dict.fromkeys(name for name, _ in ENTRIES.values()))
    defined = [name for name in entries if name in functions]
    if not defined:
        refuse(path, f"should define one of these functions: {', '.join(entries)}")
    if len(defined) > 1:
        refuse(
            path, f'defines {" and ".join(defined)}. Say which is the kernel, as in CONTRACT = "feature_map".'
        )
    simplest, *others = [contract for contract, (name, _) in ENTRIES.items() if name == defined[0]]
    given = set(parameters) if isinstance(parameters, dict) else set()
    given -= set(_BUILT_IN_PARAMETERS.get(simplest, ()))
    return next((other for other in others if given & set(_BUILT_IN_PARAMETERS[other])), simplest)
