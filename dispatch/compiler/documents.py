"""The shape of workflows and runtime maps. The published JSON Schemas are made from these models."""

import re
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
)

from dispatch import files
from dispatch.model import bounds
from dispatch.model.contract.card import is_safe_relative_path
from dispatch.model.contract.container import RoleContainer
from dispatch.model.contract.role import RoleLimits
from dispatch.model.contract.sandbox import Sandbox
from dispatch.model.errors import BadInput
from dispatch.model.names import QUEUE_NAME
from dispatch.model.security.callers import TOKEN_NAME
from dispatch.model.states import Mode
from dispatch.model.values import Source
from dispatch.validation import Findings, as_declared

ModelT = TypeVar("ModelT", bound=BaseModel)


def _one_name(text: str) -> str:
    is_one_plain_line = text.isprintable() and text == text.strip()
    has_separator = any(character in text for character in "/\\:")
    if has_separator or not is_one_plain_line or not is_safe_relative_path(text):
        raise ValueError(
            f"{text!r} cannot be a name: it must not be empty or hold a slash, a colon or a line break"
        )
    return text


def _text_or_object(written: Any) -> Any:
    if not isinstance(written, str | dict):
        raise ValueError("should be a path, a reference, or {git: PATH_OR_URL}")
    return written


Name = Annotated[str, Field(max_length=100), AfterValidator(_one_name)]


def _token_name(text: str) -> str:
    if not re.fullmatch(TOKEN_NAME, text):
        raise ValueError(
            f"{text!r} cannot be the name of a token, which has only letters, digits and . _ @ + -"
        )
    return text


TokenName = Annotated[str, AfterValidator(_token_name)]


class _Document(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    description: str | None = None


class Retry(BaseModel, frozen=True):
    max: int = Field(0, ge=0, le=1000)
    backoff_ms: int = Field(1000, ge=0, le=10**9)


class Revise(BaseModel):
    stage: str
    max: int = Field(3, ge=0, le=1000)


class RowsFile(BaseModel):
    file: str


class ReportOutput(BaseModel, frozen=True):
    path: str = "report.md"


class EvidenceContract(BaseModel):
    schema_version: Literal["sdtk.hermes-evidence-contract.v1"] | None = None
    required_text: list[str] = []
    require_structured_findings: bool = False


class GitFolder(BaseModel):
    git: str = Field(min_length=1, description="A repository's path or URL.")
    ref: str = Field("HEAD", min_length=1, description="A branch, a tag or a commit. It is pinned at submit.")
    depth: int | None = Field(
        None, ge=1, le=10**9, description="How many commits of history to take. Default: all."
    )
    submodules: Literal[False] | None = Field(None, description="false: work with submodules empty.")
    lfs: Literal[False] | None = Field(None, description="false: work with the pointers of Git LFS files.")


def _one_reference(written: Any) -> Any:
    if isinstance(written, list):
        raise ValueError(
            "should be one reference to a list. To choose among stages, put them in a group"
            ' with result: "[a.output, b.output]", and choose its output'
        )
    return written


class StageDocument(_Document):
    id: Name
    type: Literal["task", "human_gate", "report"] = "task"
    role: str | None = Field(None, description="A role of the runtime map. Tasks need one.")
    depends_on: list[str] = Field(
        [], description="Stages that must complete first. This only orders; `inputs` hands over."
    )
    params: dict[str, Any] = Field(
        {}, description="Free-form, but for `instruction` and `evidence_contract`."
    )
    inputs: dict[str, Any] = Field(
        {},
        description="By name: STAGE.summary, STAGE.output[.key...], STAGE.artifacts.NAME, or {value: ...}.",
    )
    # A union would report each fault once for every one of its members, so `links.py` checks a GitFolder.
    folders: dict[
        Name, Annotated[Any, BeforeValidator(_text_or_object, json_schema_input_type=str | GitFolder)]
    ] = Field(
        {},
        description="By name: a folder beside the workflow, STAGE.artifacts.NAME, or {git: PATH_OR_URL, ref: main}.",
    )
    for_each: Any = Field(
        None, description="A list, a reference to one, or {file: rows.jsonl}. Makes one child card per item."
    )
    retry: Retry = Retry()
    deadline_ms: int | None = Field(None, gt=0)
    priority: int = Field(0, ge=-1_000_000, le=1_000_000, description="Higher goes first.")
    prompt: str | None = Field(None, description="What a gate asks.")
    approvers: Annotated[list[TokenName], Field(min_length=1)] | None = Field(
        None, description="The names of the only tokens that may decide at a gate."
    )
    choose: Annotated[str | None, BeforeValidator(_one_reference)] = Field(
        None, description="A reference to a list, of which a gate's output is one entry."
    )
    revise: Revise | None = None
    output: ReportOutput = ReportOutput()
    when: str | None = Field(None, description="An expression. If it is false, the stage is skipped.")
    on_failure: Literal["fail", "continue"] = Field(
        "fail", description="With continue, what fails is null, and is listed in STAGE.errors."
    )
    stages: Annotated[list["StageDocument"], Field(min_length=1)] | None = Field(
        None, description="Makes it a group."
    )
    workflow: str | None = Field(None, description="Makes it a group of the stages in this file.")
    with_: dict[str, Any] = Field(
        {}, alias="with", description="That workflow's parameters, written like inputs."
    )
    result: str | None = Field(None, description="An expression for a group's output.")


class WorkflowDocument(_Document):
    json_schema: str | None = Field(None, alias="$schema")
    schema_version: Literal["sdtk.agent-workflow.v1"] | None = None
    workflow_id: Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f]*$")] | None = None
    parameters: dict[str, Any] = Field(
        {}, description="By name: a type (JSON Schema's, or file), and perhaps a default and a description."
    )
    stages: list[StageDocument] = Field(min_length=1, max_length=bounds.STAGES)


def _switch_or_settings(written: Any, _: object) -> bool | Sandbox | None:
    """A union would report each fault once for every one of its members."""
    if isinstance(written, bool | None):
        return written
    if not isinstance(written, Mapping):
        raise ValueError("should be true, false, or settings such as {network: host}")
    return Sandbox.model_validate(written)


class RoleDocument(_Document):
    use: str | None = Field(
        None, description="A role definition to start from: NAME for roles/NAME.yaml, or a path."
    )
    adapter: str | None = Field(None, description="The worker's name.")
    module: str | None = Field(None, description="Your own worker, as package.module:Class or file.py:Class.")
    mode: Mode | None = None
    allow_synthesized: bool = Field(
        False, description="Whether it may work live on or after a result that a mock made up."
    )
    queue: str | None = Field(None, pattern=QUEUE_NAME)
    config: dict[str, Any] = {}
    limits: RoleLimits = RoleLimits()
    cost_per_card_usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    env: list[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]] = Field(
        [], description="Names of variables that must be set on the node."
    )
    python: str | None = None
    mounts: dict[Name, str] = {}
    sandbox: Annotated[bool | Sandbox | None, WrapValidator(_switch_or_settings)] = Field(
        None,
        description="Whether its code runs under bubblewrap. By default, only what a model writes or picks.",
    )
    container: RoleContainer | None = Field(None, description="For a command: the container that it runs in.")


class MapDocument(_Document):
    json_schema: str | None = Field(None, alias="$schema")
    schema_version: Literal["sdtk.agent-runtime-map.v1"] | None = None
    environment_id: str | None = None
    roles: dict[Name, RoleDocument] = {}


class WrittenText(str):
    """Text that remembers the folder of the file that held it, in case it turns out to be a path."""

    base: Path

    @classmethod
    def within(cls, value: Any, base: Path) -> Any:
        """A copy of the value in which every text remembers `base`."""
        if isinstance(value, dict | list):
            # `copy` keeps the container's class, which may remember how its values were typed.
            copied = copy(value)
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            for key, inner in entries:
                copied[key] = cls.within(inner, base)
            return copied
        if isinstance(value, Mapping):
            return {key: cls.within(inner, base) for key, inner in value.items()}
        if isinstance(value, tuple):
            return [cls.within(inner, base) for inner in value]
        if isinstance(value, str | Path) and not isinstance(value, cls):
            value = cls(value)
            value.base = base
        return value

    def with_text(self, text: str) -> Any:
        """Other text from the same file. `CodeRef` calls this for the path within `file.py:name`."""
        return self.within(str(text), self.base)


@dataclass(frozen=True)
class LoadedDocument:
    """A workflow, a runtime map or a role definition, from a file or from a dict."""

    content: dict[str, Any]
    # The file's name as the user wrote it, for messages.
    label: str
    # The folder from which its relative paths start.
    base: Path
    file: Path | None


def load(source: Source, kind: str, findings: Findings) -> LoadedDocument | None:
    file = None if isinstance(source, Mapping) else Path(source)
    label = str(file or kind)
    try:
        content = files.read_document(file) if file else files.checked(source, label)
    except BadInput as error:
        findings.problems += error.problems
        return None
    file = file and file.absolute()
    return as_loaded(content, kind, label, file.parent if file else Path.cwd(), file, findings)


def as_loaded(
    content: Any, kind: str, label: str, base: Path, file: Path | None, findings: Findings
) -> LoadedDocument | None:
    if not isinstance(content, dict):
        findings.problem(
            "is empty" if content is None else f"a {kind} is an object of keys and values", label
        )
        return None
    if problem := files.wrong_kind(content, kind):
        findings.problem(problem, label)
        return None
    return LoadedDocument(WrittenText.within(_without_nulls(content), base), label, base, file)


def salvage(model: type[ModelT], document: Any) -> ModelT | None:
    """The document without its faulty keys, so that the rest of it can still be checked."""
    for _ in range(2):
        try:
            return model.model_validate(as_declared(model, document))
        except ValidationError as error:
            faulty = {each["loc"][0] for each in error.errors() if each["loc"]}
            if not isinstance(document, dict):
                return None
            document = {key: value for key, value in document.items() if key not in faulty}
    return None


def _without_nulls(content: dict[str, Any]) -> dict[str, Any]:
    """In YAML a key with nothing after it is null, which on a stage or a role means the default."""

    def tidy(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        kept = {key: value for key, value in entry.items() if value is not None}
        if "approvers" in entry:
            # The default would open the gate to everyone, as when its last name has been taken out.
            kept.setdefault("approvers", [])
        if isinstance(kept.get("stages"), list):
            kept["stages"] = [tidy(stage) for stage in kept["stages"]]
        return kept

    content = dict(tidy(content))
    if isinstance(content.get("roles"), dict):
        content["roles"] = {name: tidy(role) for name, role in content["roles"].items()}
    return content
