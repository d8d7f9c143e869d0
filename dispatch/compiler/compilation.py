"""Puts stages and roles together as a plan, with the files that travel with it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dispatch.compiler.bundle import Bundle
from dispatch.compiler.documents import LoadedDocument, load
from dispatch.compiler.maps import Definition, RuntimeMap, read_maps
from dispatch.compiler.roles import CompiledRole, RoleCompiler
from dispatch.compiler.workflow.drafts import Scope, StageDraft
from dispatch.compiler.workflow.parameters import as_stored, sent_files
from dispatch.compiler.workflow.rehearsals import refuse_live_after_synthesized, refuse_malformed_fixtures
from dispatch.compiler.workflow.specs import SpecWriter
from dispatch.compiler.workflow.stages import StageReader, all_stages
from dispatch.model.contract.card import Card, digest
from dispatch.model.contract.role import Role
from dispatch.model.errors import Problem, unknown_name
from dispatch.model.states import Mode
from dispatch.model.values import RemoteValue, Source
from dispatch.model.workflow.plan import Origin, Plan
from dispatch.settings import Settings
from dispatch.validation import Findings, spell_place


@dataclass
class Compiled:
    plan: Plan
    bundle: Bundle
    warnings: list[Problem]
    # Empty for a run that could not be compiled again.
    definitions: dict[str, Definition] = field(default_factory=dict)

    def problem_of(self, role: Role, message: str) -> Problem:
        """A problem with a role, at the place where the user wrote the role."""
        name = str(role.name)
        definition = self.definitions.get(name)
        file, place = definition.where(name) if definition else ("", ("roles", name))
        return Problem(message, file, spell_place(place))


@dataclass
class CompiledRoles:
    by_name: dict[str, Role]
    # Of each as it was written.
    digests: dict[str, str]
    definitions: dict[str, Definition]
    # It has their snapshots.
    bundle: Bundle
    # Without any credential.
    goal: str


def compile_run(
    workflow: Source,
    maps: Sequence[Source],
    *,
    goal: str,
    mode: Mode | None,
    settings: Settings,
    parameters: Mapping[str, Any] | None = None,
) -> Compiled:
    """Raises BadInput with every problem of every file."""
    findings = Findings()
    loaded = load(workflow, "workflow", findings)
    runtime_map = read_maps(maps, settings.project, findings)
    scope = StageReader(loaded, findings).read(parameters) if loaded else None
    roles = compile_roles(scope, runtime_map, goal, mode, settings, findings)
    assert loaded is not None and scope is not None
    map_files = [str(file) for file in runtime_map.files if file]
    origin = Origin(
        workflow_file=str(loaded.file) if loaded.file else None,
        map_files=map_files if len(map_files) == len(maps) else None,
        mode=mode,
        role_digests=roles.digests,
    )
    plan = write_plan(scope, roles.goal, roles.by_name, origin, parameters or {}, roles.bundle)
    warnings = list(dict.fromkeys([*findings.warnings, *roles.bundle.warnings]))
    return Compiled(plan, roles.bundle, warnings, roles.definitions)


def compile_roles(
    scope: Scope | None,
    runtime_map: RuntimeMap,
    goal: str,
    mode: Mode | None,
    settings: Settings,
    findings: Findings,
) -> CompiledRoles:
    """Those that the stages need. Raises BadInput with every problem that has been found, also before."""
    drafts = list(all_stages(scope)) if scope else []
    cards = _cards_by_role(drafts, goal)
    compiled = RoleCompiler(runtime_map, cards, mode, settings, findings).compile_all()
    runtime_map.refuse_unknown_sections(findings)
    _check_roles(drafts, runtime_map, findings)
    findings.raise_problems()
    assert scope is not None
    used = _used_roles(cards, compiled)
    refuse_malformed_fixtures(scope, used, findings)
    refuse_live_after_synthesized(scope, compiled, findings)
    findings.raise_problems()

    bundle = Bundle.here(settings, [each.role for each in used.values()])
    bundle.vet_data(scope.file.content.get("workflow_id"), scope.file.label, ("workflow_id",))
    return CompiledRoles(
        goal=bundle.instruction(goal, "the goal"),
        by_name={name: _finish_role(each, bundle) for name, each in used.items()},
        digests={name: _digest_as_written(each) for name, each in used.items()},
        definitions={name: each.check.definition for name, each in used.items()},
        bundle=bundle,
    )


def write_plan(
    scope: Scope,
    goal: str,
    roles: Mapping[str, Role],
    origin: Origin,
    given: Mapping[str, Any],
    bundle: Bundle,
) -> Plan:
    """It fills in what `origin` says of the stages and the parameters."""
    all_roles = dict(roles)
    sent = sent_files(scope.parameters)
    origin.sent_files = {name: bundle.pack_file(file.name, file.content) for name, file in sent.items()}
    stages = list(map(SpecWriter(goal, all_roles, origin.mode, bundle).stage, scope.stages.values()))
    origin.workflow_digest = digest([stage.model_dump() for stage in stages])
    origin.parameters = as_stored(scope.parameters)
    origin.given_parameters = list(given)
    origin.remote_parameters = [name for name, value in given.items() if isinstance(value, RemoteValue)]
    return Plan(
        workflow_id=_workflow_id(scope.file), goal=goal, roles=all_roles, stages=stages, origin=origin
    )


def retake_snapshots(roles: dict[str, Role], origin: Origin, settings: Settings) -> Compiled:
    """Today's files for a run that was submitted as dicts, which cannot be compiled again."""
    bundle = Bundle.here(settings, roles.values())
    fresh = {}
    for key, role in roles.items():
        if old := role.snapshot:
            fresh[key] = bundle.with_snapshot(role, old.named, old.code_folders, old.excluded)
    return Compiled(Plan(workflow_id="", goal="", roles=fresh, stages=[], origin=origin), bundle, [])


def _workflow_id(workflow: LoadedDocument) -> str:
    default = workflow.file.stem if workflow.file else "workflow"
    return str(workflow.content.get("workflow_id") or default)


def _cards_by_role(drafts: Iterable[StageDraft], goal: str) -> dict[str, list[Card]]:
    cards = defaultdict(list)
    for draft in drafts:
        if draft.document.type == "task" and draft.document.role is not None:
            cards[draft.document.role].append(draft.as_card(goal))
    return cards


def _used_roles(of_stages: Iterable[str], compiled: dict[str, CompiledRole]) -> dict[str, CompiledRole]:
    """The roles that the run can reach, each with its secrets and with the paths that others hide from it."""
    used = {name: compiled[name] for name in _with_spawned(of_stages, compiled)}
    for each in used.values():
        each.role.secrets = sorted(set(each.check.secrets))
        for hidden_from, paths in each.check.hidden_from.items():
            for name in _with_spawned([hidden_from], compiled):
                compiled[name].check.excluded += paths
    return used


def _with_spawned(roles: Iterable[str], compiled: dict[str, CompiledRole]) -> list[str]:
    """These roles, and those whose cards they may spawn, at any depth."""
    found = list(roles)
    # The loop also visits the roles that it appends.
    for name in found:
        for spawned in compiled[name].check.used_roles:
            if spawned not in found:
                found.append(spawned)
    return found


def _digest_as_written(compiled: CompiledRole) -> str:
    """Unlike the compiled role, this is the same in another copy of the project."""
    written = compiled.check.definition.content
    deciding = {key: written.get(key) for key in ("adapter", "module", "config")}
    return digest(json.loads(json.dumps(deciding, default=str)))


def _check_roles(drafts: Iterable[StageDraft], runtime_map: RuntimeMap, findings: Findings) -> None:
    for draft in drafts:
        name = draft.document.role
        if draft.document.type != "task" or name is None:
            continue
        if name not in runtime_map.roles and runtime_map.is_whole:
            hint = "" if runtime_map.files else " Name a runtime map with --map."
            findings.problem(
                unknown_name("role", name, runtime_map.roles) + hint,
                draft.scope.file.label,
                (*draft.place, "role"),
            )


def _finish_role(compiled: CompiledRole, bundle: Bundle) -> Role:
    role, check = compiled.role, compiled.check
    bundle.vet_settings(role.config, *check.definition.where(check.name, ("config",)))
    if role.sandbox:
        bundle.vet_settings(role.sandbox.models, *check.definition.where(check.name, ("sandbox", "models")))
    role = Role.model_validate(role.model_dump())
    if not check.named:
        return role
    return bundle.with_snapshot(role, check.named, check.code_folders, check.excluded)
