"""A candidate from a JSON, YAML or Python file, or from what another stage hands over."""

import ast
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem, misspelling_of, parse
from dispatch.files import read_document
from workers.kernels.candidates.python_file import read_python_file
from workers.kernels.candidates.source_rules import BUILT_IN_PARAMETERS, parse_source
from workers.kernels.data.datasets import refuse
from workers.kernels.records import CandidateBundle


def read_candidate(path: Path) -> CandidateBundle:
    """In a file every unknown key is an error. Raises BadInput."""
    document = read_python_file(path) if path.suffix.lower() == ".py" else read_document(path)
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
    built_in = BUILT_IN_PARAMETERS.get(candidate.contract, ())
    mentioned = {node.value for node in nodes if isinstance(node, ast.Constant)}
    # A parameter with a default is the kind whose misspelling would go unnoticed.
    with_defaults = {*built_in, *filter(None, map(_key_of_get, nodes))}
    unset = with_defaults - candidate.parameters.keys()
    unread = candidate.parameters.keys() - mentioned - set(built_in)
    for key in unread:
        if meant := misspelling_of(key, unset):
            refuse(source, f'nothing reads the parameter "{key}". Did you mean "{meant}"?')
    return candidate


def _key_of_get(node: ast.AST) -> str | None:
    """The key in a call such as `parameters.get("period", 1)`."""
    match node:
        case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(value=str(key)), *_]):
            return key
    return None


def _require_object(document: Any, source: object) -> None:
    if not isinstance(document, dict):
        raise BadInput(Problem("should be an object with name, contract and source", str(source)))
