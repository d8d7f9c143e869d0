"""Puts stages and roles together as a plan, with the files that travel with it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dispatch.compiler.bundle import Bundle
from dispatch.compiler.documents import Loaded, Source, load
from dispatch.compiler.maps import Definition, RuntimeMap, read_maps
from dispatch.compiler.rehearsals import refuse_live_after_synthesized
from dispatch.compiler.roles import CompiledRole, RoleCompiler, coordinator_role
from dispatch.compiler.stages import Draft, StageReader
from dispatch.model.card import digest
from dispatch.model.errors import Problem, unknown_name
from dispatch.model.plan import Origin, Plan, Stage, role_key
from dispatch.model.role import Role
from dispatch.model.states import Mode
from dispatch.settings import Settings
from dispatch.validation import Findings, spell_place

_ITEMS_IN_SPEC = 100


@dataclass
class Compiled:
    plan: Plan
    bundle: Bundle
    warnings: list[Problem]
    # Empty for a run that could not be compiled again.
    definitions: dict[str, Definition] = field(default_factory=dict)

    def problem_of(self, role: Role, message: str) -> Problem:
        """At the place where the user wrote the role."""
        name = str(role.name)
        definition = self.definitions.get(name)
        file, place = definition.where(name) if definition else ("", ("roles", name))
        return Problem(message, file, spell_place(place))


def compile_run(
    workflow: Source, maps: Sequence[Source], *, goal: str, mode: Mode | None, settings: Settings
) -> Compiled:
    """Raises BadInput with every problem of every file."""
    findings = Findings()
    loaded = load(workflow, "workflow", findings)
    runtime_map = read_maps(maps, settings.project, findings)
    drafts = StageReader(loaded, findings).read() if loaded else {}
    cards = defaultdict(list)
    for draft in drafts.values():
        if draft.document.type == "task" and draft.document.role is not None:
            cards[draft.document.role].append(draft.as_card(goal))
    compiled = RoleCompiler(runtime_map, cards, mode, settings, findings).compile_all()
    runtime_map.refuse_unknown_sections(findings)
    if loaded:
        _check_roles(loaded, drafts, runtime_map, findings)
    findings.raise_problems()
    assert loaded is not None
    refuse_live_after_synthesized(loaded, drafts, compiled, findings)
    findings.raise_problems()

    used = _with_spawned(cards, compiled)
    for name in used:
        for role, paths in compiled[name].check.hidden_from.items():
            for each in _with_spawned([role], compiled):
                compiled[each].check.excluded += paths
    for name in used:
        compiled[name].role.secrets = sorted(set(compiled[name].check.secrets))
    bundle = Bundle(settings, [compiled[name].role for name in used])
    bundle.vet_data(loaded.content.get("workflow_id"), loaded.label, ("workflow_id",))
    goal = bundle.instruction(goal, "the goal")
    roles = {name: _finish_role(compiled[name], bundle) for name in used}
    stages = [_stage(draft, loaded.label, goal, roles, mode, bundle) for draft in drafts.values()]
    map_files = [str(file) for file in runtime_map.files if file]
    origin = Origin(
        workflow_file=str(loaded.file) if loaded.file else None,
        map_files=map_files if len(map_files) == len(maps) else None,
        mode=mode,
        workflow_digest=digest([stage.model_dump() for stage in stages]),
        role_digests={name: _digest_as_written(compiled[name]) for name in used},
    )
    workflow_id = str(loaded.content.get("workflow_id") or (loaded.file.stem if loaded.file else "workflow"))
    plan = Plan(
        workflow_id=workflow_id,
        goal=goal,
        roles=roles,
        stages=stages,
        origin=origin,
    )
    warnings = list(dict.fromkeys([*findings.warnings, *bundle.warnings]))
    return Compiled(plan, bundle, warnings, {name: compiled[name].check.definition for name in used})


def retake_snapshots(roles: dict[str, Role], origin: Origin, settings: Settings) -> Compiled:
    """Today's files for a run that was submitted as dicts, which cannot be compiled again."""
    bundle = Bundle(settings, roles.values())
    fresh = {
        key: bundle.with_snapshot(role, old.named, old.code_folders, old.excluded)
        for key, role in roles.items()
        if (old := role.snapshot)
    }
    return Compiled(Plan(workflow_id="", goal="", roles=fresh, stages=[], origin=origin), bundle, [])


def _with_spawned(roles: Iterable[str], compiled: dict[str, CompiledRole]) -> list[str]:
    found = list(roles)
    for name in found:
        found += dict.fromkeys(each for each in compiled[name].check.used_roles if each not in found)
    return found


def _digest_as_written(compiled: CompiledRole) -> str:
    """Unlike the compiled role, this is the same in another copy of the project."""
    written = compiled.check.definition.content
    deciding = {key: written.get(key) for key in ("adapter", "module", "config")}
    return digest(json.loads(json.dumps(deciding, default=str)))


def _check_roles(
    workflow: Loaded, drafts: dict[str, Draft], runtime_map: RuntimeMap, findings: Findings
) -> None:
    for draft in drafts.values():
        name = draft.document.role
        if draft.document.type != "task" or name is None:
            continue
        if name not in runtime_map.roles and runtime_map.is_whole:
            hint = "" if runtime_map.files else " Name a runtime map with --map."
            findings.problem(
                unknown_name("role", name, runtime_map.roles) + hint, workflow.label, (*draft.place, "role")
            )


def _finish_role(compiled: CompiledRole, bundle: Bundle) -> Role:
    role, check = compiled.role, compiled.check
    bundle.vet_settings(role.config, *check.definition.where(check.name, ("config",)))
    role = Role.model_validate(role.model_dump())
    return (
        bundle.with_snapshot(role, check.named, check.code_folders, check.excluded) if check.named else role
    )


def _stage(
    draft: Draft, file: str, goal: str, roles: dict[str, Role], mode: Mode | None, bundle: Bundle
) -> Stage:
    document = draft.document
    key = document.role or ""
    coordinator = {"human_gate": "gate", "report": "report"}.get(document.type)
    if coordinator or document.for_each is not None or document.revise:
        serving = None if coordinator else roles[key]
        coordinator = coordinator or ("revise" if document.revise else "for-each")
        key = role_key(serving.name if serving else None, coordinator)
        if key not in roles:
            roles[key] = coordinator_role(coordinator, serving, mode)
    params = dict(document.params)
    if params.get("instruction"):
        params["instruction"] = bundle.instruction(params["instruction"], file, draft.place)
    bundle.vet_settings(params, file, (*draft.place, "params"))
    bundle.vet_data(draft.inputs, file, (*draft.place, "inputs"))
    stage = dict(draft.stage)
    rows = draft.rows
    # Every look at a card decodes its spec, so a long list travels as a file's rows do.
    if len(stage.get("items", ())) > _ITEMS_IN_SPEC:
        rows = "".join(f"{json.dumps(item)}\n" for item in stage.pop("items")).encode()
    if rows is not None:
        stage["rows"] = bundle.pack_rows(rows, file, (*draft.place, "for_each"))
    bundle.vet_data(stage, file, draft.place)
    spec = {
        "instruction": bundle.instruction(draft.instruction(goal), file, draft.place),
        "params": params,
        "inputs": draft.inputs,
        "folders": {name: bundle.pack_folder(folder) for name, folder in draft.folders.items()},
        "stage": stage,
        "takes": draft.takes,
        "takes_folders": draft.takes_folders,
        "takes_stage": draft.takes_stage,
        "loops": draft.loops,
        "retries": document.retry.max,
        "deadline_ms": document.deadline_ms,
    }
    spec = {name: value for name, value in spec.items() if value} | (
        {"backoff_ms": document.retry.backoff_ms} if document.retry.max else {}
    )
    return Stage(
        id=document.id,
        role=key,
        depends_on=draft.depends_on,
        priority=document.priority,
        spec=json.loads(json.dumps(spec)),
    )
