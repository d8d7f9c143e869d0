"""Compiles a workflow in two parts: its roles when it is registered, and its stages at each start.

Only roles need the user's folder and run the user's code. So a start needs neither, and any process may make one.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dispatch import files
from dispatch.compiler.bundle import Bundle
from dispatch.compiler.compilation import Compiled, compile_roles, write_plan
from dispatch.compiler.documents import LoadedDocument, as_loaded, load
from dispatch.compiler.maps import read_maps
from dispatch.compiler.workflow import parameters
from dispatch.compiler.workflow.drafts import File, Pending, Value
from dispatch.compiler.workflow.registered_files import RecordedFiles, RecordingFiles, RegisteredFiles
from dispatch.compiler.workflow.stage_files import DISK, StageFiles
from dispatch.compiler.workflow.stages import StageReader
from dispatch.files.documents import parse_document
from dispatch.model.contract.card import digest
from dispatch.model.contract.role import Role
from dispatch.model.states import Mode
from dispatch.model.values import SENT_FILE_SCHEMA, Source, parameter_place
from dispatch.model.views.registry import ParameterView, WorkflowView
from dispatch.model.workflow.plan import Origin, Registered
from dispatch.settings import Settings
from dispatch.validation import Findings


class Definition(BaseModel):
    """A version of a registered workflow, as the store keeps it."""

    # The path that the workflow had, from which those in it start, and its text as a blob.
    file: str
    text: str
    files: RecordedFiles
    roles: dict[str, Role]
    role_digests: dict[str, str]
    goal: str
    mode: Mode | None
    budget_usd: float | None
    # The names of the variables without which its roles cannot run.
    variables: list[str]


@dataclass
class Registration:
    definition: Definition
    description: str
    parameters: list[ParameterView]
    # With all that `definition` refers to in its bundle. Its stages are not for running.
    compiled: Compiled


def compile_registration(
    workflow: Source,
    maps: Sequence[Source],
    *,
    goal: str,
    mode: Mode | None,
    budget_usd: float | None,
    settings: Settings,
) -> Registration:
    """Raises BadInput with every problem of every file."""
    findings = Findings()
    loaded = load(workflow, "workflow", findings)
    runtime_map = read_maps(maps, settings.project, findings)
    declared = parameters.declared_in(loaded, Findings()) if loaded else {}
    pending = {name: Pending(name, is_file=each.is_file) for name, each in declared.items() if each}
    # The roles must do for every value, so they see no default either.
    scope = StageReader(loaded, findings).read(pending) if loaded else None
    roles = compile_roles(scope, runtime_map, goal, mode, settings, findings)
    assert loaded is not None

    views = [_view_of(each) for each in declared.values() if each]
    recording = RecordingFiles(roles.bundle)
    required = {view.name: pending[view.name] for view in views if view.required}
    scope = StageReader(loaded, findings, recording).read(required)
    findings.raise_problems()
    origin = Origin(workflow_file=None, map_files=None, mode=mode)
    plan = write_plan(scope, roles.goal, roles.by_name, origin, {}, roles.bundle)
    file, text = _as_file(loaded)
    definition = Definition(
        file=str(file),
        text=roles.bundle.pack_workflow(text, loaded.label),
        files=recording.recorded,
        roles=roles.by_name,
        role_digests=roles.digests,
        goal=roles.goal,
        mode=mode,
        budget_usd=budget_usd,
        variables=_needed_variables(roles.by_name, settings.environment()),
    )
    warnings = list(dict.fromkeys([*findings.warnings, *roles.bundle.warnings]))
    compiled = Compiled(plan, roles.bundle, warnings, roles.definitions)
    return Registration(definition, str(loaded.content.get("description") or ""), views, compiled)


def compile_start(
    view: WorkflowView,
    definition: Definition,
    given: Mapping[str, Any],
    *,
    goal: str | None,
    bundle: Bundle,
    read_blob: Callable[[str], bytes],
    given_files: StageFiles | None,
) -> Compiled:
    """Paths among the `given` parameters are looked up in `given_files`, or else among the registered files."""
    findings = Findings()
    missing = [each for each in view.parameters if each.required and each.name not in given]
    for each in missing:
        findings.problem(
            f"is required{parameters.about(each.description)}", place=(parameter_place(each.name),)
        )
    file = Path(definition.file)
    content = parse_document(read_blob(definition.text).decode(), file)
    loaded = as_loaded(content, "workflow", view.name, file.parent, file, findings)
    assert loaded is not None
    stand_ins = {each.name: Pending(each.name, is_file=each.types == ["file"]) for each in missing}
    registered = RegisteredFiles(definition.files, read_blob)
    scope = StageReader(loaded, findings, registered).read({**given, **stand_ins}, given_files)
    findings.raise_problems()

    given_goal = goal and bundle.instruction(goal, "the goal")
    origin = Origin(
        workflow_file=None, map_files=None, mode=definition.mode, role_digests=definition.role_digests
    )
    plan = write_plan(scope, given_goal or definition.goal, definition.roles, origin, given, bundle)
    plan.workflow_id = str(loaded.content.get("workflow_id") or view.name)
    contents: list[Any] = [plan.origin.sent_files]
    if any(isinstance(each, File) and each.files is DISK for each in scope.parameters.values()):
        # A path says nothing of what was read there.
        contents.append(plan.origin.workflow_digest)
    plan.origin.registered = Registered(
        name=view.name,
        version=view.version,
        request=digest([given_goal, plan.origin.given_values, *contents]),
        filled_request=digest([plan.goal, plan.origin.parameters, *contents]),
    )
    return Compiled(plan, bundle, list(dict.fromkeys(bundle.warnings)))


def _as_file(loaded: LoadedDocument) -> tuple[Path, str]:
    if loaded.file:
        return loaded.file, files.read_text(loaded.file)
    return loaded.base / "workflow.json", json.dumps(loaded.content, default=str)


def _view_of(parameter: parameters.Parameter) -> ParameterView:
    default = None
    # A default file need not exist, as long as another is given.
    is_required = parameter.default is None
    match parameter.default:
        case Value(value=value):
            default = json.loads(json.dumps(value))
        case File(path=path) if path.exists():
            default = path.name
        case File():
            is_required = True
    return ParameterView(
        name=parameter.name,
        types=parameter.types,
        description=parameter.description,
        required=is_required,
        default=default,
        schema=SENT_FILE_SCHEMA if parameter.is_file else json.loads(json.dumps(parameter.schema)),
    )


def _needed_variables(roles: Mapping[str, Role], today: Mapping[str, str]) -> list[str]:
    """A worker's key that is not set today may be one that it can do without, as with a local model."""
    running = [role for role in roles.values() if role.really_runs]
    listed = {name for role in running for name in role.env}
    keys = {name for role in running for name in role.secrets if today.get(name)}
    return sorted(listed | keys)
