"""Puts stages and roles together as a plan, with the files that travel with it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dispatch.compiler.bundle import Bundle
from dispatch.compiler.documents import LoadedDocument, Source, StageDocument, load
from dispatch.compiler.drafts import StageDraft
from dispatch.compiler.maps import Definition, RuntimeMap, read_maps
from dispatch.compiler.rehearsals import refuse_live_after_synthesized
from dispatch.compiler.roles import CompiledRole, RoleCompiler, coordinator_role
from dispatch.compiler.stages import StageReader
from dispatch.model.card import Card, digest
from dispatch.model.errors import Problem, unknown_name
from dispatch.model.names import role_key
from dispatch.model.plan import Origin, Plan, Stage
from dispatch.model.role import Role
from dispatch.model.spec import Spec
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
        """A problem with a role, at the place where the user wrote the role."""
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
    cards = _cards_by_role(drafts.values(), goal)
    compiled = RoleCompiler(runtime_map, cards, mode, settings, findings).compile_all()
    runtime_map.refuse_unknown_sections(findings)
    if loaded:
        _check_roles(loaded, drafts, runtime_map, findings)
    findings.raise_problems()
    assert loaded is not None
    refuse_live_after_synthesized(loaded, drafts, compiled, findings)
    findings.raise_problems()

    used = _used_roles(cards, compiled)
    bundle = Bundle(settings, [each.role for each in used.values()])
    bundle.vet_data(loaded.content.get("workflow_id"), loaded.label, ("workflow_id",))
    goal = bundle.instruction(goal, "the goal")
    roles = {name: _finish_role(each, bundle) for name, each in used.items()}
    stages = [_stage(draft, loaded.label, goal, roles, mode, bundle) for draft in drafts.values()]
    map_files = [str(file) for file in runtime_map.files if file]
    origin = Origin(
        workflow_file=str(loaded.file) if loaded.file else None,
        map_files=map_files if len(map_files) == len(maps) else None,
        mode=mode,
        workflow_digest=digest([stage.model_dump() for stage in stages]),
        role_digests={name: _digest_as_written(each) for name, each in used.items()},
    )
    plan = Plan(workflow_id=_workflow_id(loaded), goal=goal, roles=roles, stages=stages, origin=origin)
    warnings = list(dict.fromkeys([*findings.warnings, *bundle.warnings]))
    return Compiled(plan, bundle, warnings, {name: each.check.definition for name, each in used.items()})


def retake_snapshots(roles: dict[str, Role], origin: Origin, settings: Settings) -> Compiled:
    """Today's files for a run that was submitted as dicts, which cannot be compiled again."""
    bundle = Bundle(settings, roles.values())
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


def _check_roles(
    workflow: LoadedDocument, drafts: dict[str, StageDraft], runtime_map: RuntimeMap, findings: Findings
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
    if not check.named:
        return role
    return bundle.with_snapshot(role, check.named, check.code_folders, check.excluded)


def _stage(
    draft: StageDraft, file: str, goal: str, roles: dict[str, Role], mode: Mode | None, bundle: Bundle
) -> Stage:
    return Stage(
        id=draft.document.id,
        role=_role_key(draft.document, roles, mode),
        depends_on=draft.depends_on,
        priority=draft.document.priority,
        spec=_spec(draft, file, goal, bundle),
    )


def _role_key(stage: StageDocument, roles: dict[str, Role], mode: Mode | None) -> str:
    """The key in `roles` of the role that runs the stage's own card. A coordinator's role is added if it is new."""
    if stage.type == "task":
        assert stage.role is not None
        if stage.for_each is None and not stage.revise:
            return stage.role
        worker = "revise" if stage.revise else "for-each"
        serving = roles[stage.role]
    else:
        worker = "gate" if stage.type == "human_gate" else "report"
        serving = None
    key = role_key(serving.name if serving else None, worker)
    if key not in roles:
        roles[key] = coordinator_role(worker, serving, mode)
    return key


def _spec(draft: StageDraft, file: str, goal: str, bundle: Bundle) -> Spec:
    document = draft.document
    params = dict(document.params)
    if params.get("instruction"):
        params["instruction"] = bundle.instruction(params["instruction"], file, draft.place)
    bundle.vet_settings(params, file, (*draft.place, "params"))
    bundle.vet_data(draft.inputs, file, (*draft.place, "inputs"))
    stage = dict(draft.stage)
    rows = draft.rows
    # Every read of a card decodes its spec, so a long list is stored as a blob, like the rows of a file.
    if len(stage.get("items", ())) > _ITEMS_IN_SPEC:
        rows = "".join(f"{json.dumps(item)}\n" for item in stage.pop("items")).encode()
    if rows is not None:
        stage["rows"] = bundle.pack_rows(rows, file, (*draft.place, "for_each"))
    bundle.vet_data(stage, file, draft.place)
    whole: Spec = {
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
        "deadline_ms": document.deadline_ms or 0,
    }
    spec = {name: value for name, value in whole.items() if value}
    if document.retry.max:
        spec["backoff_ms"] = document.retry.backoff_ms
    # The round trip leaves plain JSON values, without what they remember of their files.
    plain: Spec = json.loads(json.dumps(spec))
    return plain
