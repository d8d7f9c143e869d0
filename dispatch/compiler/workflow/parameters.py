"""A workflow's parameters: what it declares, and the values that a submit or a `with` gives them."""

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dispatch import files
from dispatch.compiler.documents import LoadedDocument
from dispatch.compiler.workflow.drafts import Binding, File, Pending, Scope, Taken, Value
from dispatch.compiler.workflow.stage_files import DISK, NoFiles, SentFile, StageFiles
from dispatch.json_schemas import schema_fault, schema_keywords, violation
from dispatch.model import bounds
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.values import (
    SENT_FILE_SCHEMA,
    CommandLineText,
    FileContent,
    RemoteValue,
    parameter_place,
    to_json,
)
from dispatch.model.wording.keys import only_describes, unknown_key
from dispatch.snapshots.snapshot import absolute
from dispatch.validation import Findings

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null", "file")
_TYPES_CALLED_ELSEWHERE = {
    "str": "string",
    "text": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "path": "file",
    "folder": "file",
}


@dataclass(frozen=True)
class Parameter:
    name: str
    types: list[str]
    # For any type but "file".
    schema: dict[str, Any]
    description: str
    # None if it is required.
    default: Binding | None = None

    @property
    def is_optional(self) -> bool:
        return self.default == Value(None)

    @property
    def is_file(self) -> bool:
        return "file" in self.types

    def bound_to(self, given: Any, base: Path, source: StageFiles) -> Value | File:
        """A path is looked up in `source`, and a relative one starts from `base`. Raises BadInput."""
        if isinstance(given, RemoteValue):
            return self._remote(given.value, base)
        if isinstance(given, CommandLineText) and not self.is_file:
            given = self._read(given)
        if given is None and self.is_optional:
            return Value(None)
        if self.is_file:
            return self._file(given, base, source)
        if isinstance(given, FileContent):
            raise BadInput(f"takes no file: its type is {' or '.join(self.types)}")
        value = files.checked(given, "")
        if problem := violation(value, self.schema):
            raise BadInput(problem.removeprefix("at $: "))
        if len(to_json(value, "it")) > bounds.PARAMETER_BYTES:
            raise BadInput(
                f"is past the limit of {bounds.megabytes(bounds.PARAMETER_BYTES)}. Make it a file."
            )
        return Value(value, source)

    def _remote(self, given: Any, base: Path) -> Value | File:
        is_left_out = given is None and self.is_optional
        if self.is_file and not is_left_out and not isinstance(given, FileContent):
            given = _sent_as_json(given)
        bound = self.bound_to(given, base, NoFiles())
        # What the workflow's author has written is theirs, whoever picks it.
        if isinstance(bound, Value) and ("enum" in self.schema or bound == self.default):
            return Value(bound.value)
        return bound

    def _file(self, given: Any, base: Path, source: StageFiles) -> File:
        if isinstance(given, FileContent):
            sent = SentFile(given)
            return File(sent.path, sent)
        if not isinstance(given, str | os.PathLike) or not str(given):
            raise BadInput("should be the path of a file or a folder")
        path = absolute(str(given), base)
        if source.kind(path) is None:
            raise BadInput(f"{given}: {source.why_missing(path)}")
        return File(path, source)

    def _read(self, typed: str) -> Any:
        """Text stays as it was typed. Anything else is written as in the workflow."""
        if "string" in self.types:
            return str(typed)
        if not typed.strip():
            raise BadInput("is empty")
        return files.parse_yaml(typed, "")


def declared_in(
    workflow: LoadedDocument, findings: Findings, source: StageFiles = DISK
) -> dict[str, Parameter | None]:
    """None for a parameter whose declaration is faulty."""
    written = workflow.content.get("parameters")
    declared: dict[str, Parameter | None] = {}
    for name, declaration in written.items() if isinstance(written, dict) else ():
        try:
            declared[name] = _declared(name, declaration, workflow.base, source)
        except BadInput as error:
            declared[name] = None
            findings.problem(str(error), workflow.label, ("parameters", name))
    return declared


def bind_submitted(
    scope: Scope, given: Mapping[str, Any], given_files: StageFiles, findings: Findings
) -> dict[str, Binding | None]:
    """None for a parameter that has no usable value, which has been reported."""
    workflow = scope.file
    declared = declared_in(workflow, findings, scope.files)
    for name in given.keys() - declared.keys():
        findings.problem(unknown_name("parameter", name, declared), workflow.label)
    bindings: dict[str, Binding | None] = dict.fromkeys(declared)
    for name, parameter in declared.items():
        if parameter is None:
            continue
        try:
            if name not in given:
                bindings[name] = parameter.default
            elif isinstance(given[name], Pending):
                bindings[name] = given[name]
            else:
                bindings[name] = parameter.bound_to(given[name], Path.cwd(), given_files)
        except BadInput as error:
            findings.problem(str(error), place=(parameter_place(name),))
            continue
        if bindings[name] is None:
            problem = f"is required{about(parameter.description)}. Give it with --param {name}=VALUE"
            findings.problem(problem, workflow.label, ("parameters", name))
    return bindings


def bind_passed(parameter: Parameter, given: Binding | None, outer: Scope) -> Binding:
    """For a workflow that is a stage of another. Raises BadInput."""
    if given is None:
        if parameter.default is None:
            raise BadInput(f"is required{about(parameter.description)}")
        return parameter.default
    match given:
        case Value(value=value, files=source):
            return parameter.bound_to(value, outer.file.base, source or outer.files)
        case File() if not parameter.is_file:
            # What a file says is no path, if it was sent by someone who may name none.
            source = NoFiles() if given.files.is_remote else given.files
            return parameter.bound_to(given.text, outer.file.base, source)
        case Taken(source=stage, part=part) if not parameter.is_file:
            optional = {"default": None} if parameter.is_optional else {}
            return Taken(stage, part, parameter.schema | optional)
        case Pending(is_file=False) if parameter.is_file:
            raise BadInput(f'is a file, so declare the parameter "{given.name}" with type: file')
    return given


def as_stored(bindings: Mapping[str, Binding | None]) -> dict[str, Any]:
    """The values that a run keeps, with which it can be compiled again. A file that was sent is its name."""
    stored = {}
    for name, binding in bindings.items():
        if isinstance(binding, Value):
            stored[name] = binding.value
        elif isinstance(binding, File):
            stored[name] = binding.path.name if isinstance(binding.files, SentFile) else str(binding.path)
    return stored


def sent_files(bindings: Mapping[str, Binding | None]) -> dict[str, FileContent]:
    sources = {name: each.files for name, each in bindings.items() if isinstance(each, File)}
    return {name: source.sent for name, source in sources.items() if isinstance(source, SentFile)}


def about(description: str) -> str:
    return f" ({description.strip().rstrip('.')})" if description else ""


def _sent_as_json(given: Any) -> FileContent:
    if violation(given, SENT_FILE_SCHEMA):
        raise BadInput(
            'cannot name a file of the board\'s machine. Send it as {"name": "rows.csv", "content": "..."},'
            ' with "encoding": "base64" if it is not text.'
        )
    try:
        if given.get("encoding") == "base64":
            return FileContent(
                given["name"], base64.b64decode("".join(given["content"].split()), validate=True)
            )
        return FileContent(given["name"], given["content"].encode())
    except ValueError:
        raise BadInput(f"its content is not valid {given.get('encoding', 'utf-8')}") from None


def _declared(name: str, declaration: Any, base: Path, source: StageFiles) -> Parameter:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise BadInput("cannot name a parameter: use letters, digits and underscores")
    if not isinstance(declaration, dict):
        raise BadInput("should be a declaration, such as {type: string, default: main}")
    types = _types_of(declaration)
    known = ["type", "default"] if types == ["file"] else ["default", *schema_keywords()]
    if isinstance(declaration.get("required"), bool):
        raise BadInput('takes no "required": a parameter is required unless it has a default')
    for key in declaration:
        if key not in known and not only_describes(key):
            raise BadInput(unknown_key(key, known))
    schema = {key: value for key, value in declaration.items() if key in known and key != "default"}
    if types != ["file"] and (fault := schema_fault(schema | {"type": types})):
        raise BadInput(fault)
    parameter = Parameter(name, types, schema | {"type": types}, str(declaration.get("description") or ""))
    if "default" not in declaration:
        return parameter
    return replace(parameter, default=_default(parameter, declaration, base, source))


def _types_of(declaration: dict[str, Any]) -> list[str]:
    if "type" not in declaration:
        raise BadInput(f'needs a "type": {", ".join(_TYPES)}')
    written = declaration["type"]
    types = [str(each) for each in files.as_typed(written if isinstance(written, list) else [written])]
    for each in types:
        if each in _TYPES_CALLED_ELSEWHERE:
            raise BadInput(f'unknown type "{each}". Did you mean "{_TYPES_CALLED_ELSEWHERE[each]}"?')
        if each not in _TYPES:
            raise BadInput(unknown_name("type", each, _TYPES))
    if "file" in types and len(types) > 1:
        raise BadInput('cannot be both a file and something else. "default: null" makes it optional.')
    return types


def _default(parameter: Parameter, declaration: dict[str, Any], base: Path, source: StageFiles) -> Binding:
    default = declaration["default"]
    if default is None:
        return Value(None)
    if parameter.types == ["string"]:
        default = files.as_typed(declaration)["default"]
    if parameter.types == ["file"] and isinstance(default, str):
        # It need not exist, as long as another file is given.
        return File(absolute(default, base), source)
    try:
        return parameter.bound_to(default, base, source)
    except BadInput as error:
        raise BadInput(f"its default: {error}") from None
