"""Which stages of an earlier run a rerun takes over, and what has been edited since they ran."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dispatch.model.contract.role import Role
from dispatch.model.errors import BadInput, NotFound, unknown_name
from dispatch.model.names import role_name
from dispatch.model.views.runs import RedoneStage, RerunReport, TakenStage
from dispatch.model.workflow import groups
from dispatch.model.workflow.edits import role_edits, stage_edits
from dispatch.model.workflow.graph import StageGraph
from dispatch.model.workflow.plan import Origin, Plan, Stage
from dispatch.model.workflow.spec import Spec, approvers_of
from dispatch.snapshots import folders
from dispatch.store.copies.takeover import EarlierStage

# These say where, how fast or at what price a role runs.
_NO_EFFECT_ON_RESULTS = ("queue", "limits", "cost_per_card_usd", "mode", "base", "allow_synthesized")
_FILES_NAMED = 3


@dataclass(frozen=True)
class EarlierRun:
    id: str
    origin: Origin
    roles: Mapping[str, Role]
    stages: Mapping[str, EarlierStage]


@dataclass
class RerunChoices:
    earlier: EarlierRun
    plan: Plan
    # The name of the stage to start from.
    start: str
    # It reads a blob of either run.
    read_blob: Callable[[str], bytes]
    taken: dict[str, EarlierStage] = field(default_factory=dict)
    # Stages that run, but in which single cards may keep their results.
    taken_in_part: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._today = {stage.id: stage for stage in self.plan.stages}
        self._by_name = {stage.id: stage for stage in self.plan.all_stages()}
        self._refuse_unknown_start()
        self._top = self.start.partition("/")[0]
        # The start, and the stages that come after it within its groups.
        self.redone_names = self._after_start_in_groups()
        self._depended_on = {name for stage in self.plan.stages for name in stage.depends_on}
        self._why_redone: dict[str, str] = {}
        self._role_edits: dict[str, list[str]] = {}
        self._choose()

    def report(self) -> RerunReport:
        with_results = {*self.taken, *self.taken_in_part}
        return RerunReport(
            of=self.earlier.id,
            from_stage=self.start,
            taken=[self._described(name) for name in self._today if name in with_results],
            redone=[
                RedoneStage(stage=name, why=self._why_redone[name])
                for name in self._today
                if name not in self.taken
            ],
        )

    # Choosing

    def _refuse_unknown_start(self) -> None:
        if self.start in self._by_name:
            return
        # A card's path has the numbers of its items between the ids.
        name = "/".join(step for step in self.start.split("/") if not step.isdecimal())
        if name in self._by_name:
            raise BadInput(
                f'"{self.start}" is one card, and a rerun starts from a stage. Write --from {name}'
            )
        if inner := [each for each in self._by_name if each.endswith(f"/{self.start}")]:
            raise BadInput(f'"{self.start}" is within a group. Write --from {" or --from ".join(inner)}')
        raise NotFound(f"in today's workflow, {unknown_name('stage', self.start, self._by_name)}")

    def _after_start_in_groups(self) -> list[str]:
        names = {self.start}
        name = self.start
        while "/" in name:
            group, _, own_id = name.rpartition("/")
            siblings = groups.inner_stages(self._by_name[group].spec)
            graph = StageGraph({each["id"]: each["depends_on"] for each in siblings})
            names |= {f"{group}/{each}" for each in graph.downstream([own_id]) - {own_id}}
            name = group
        return sorted(names)

    def _choose(self) -> None:
        for name, stage in self._today.items():
            if why := self._why_not_taken(stage):
                self._why_redone[name] = why
        after = self._after_redone()
        while gates := self._approvals_before_redone():
            self._why_redone |= dict.fromkeys(gates, "its approvers decide on what runs after it")
            after |= self._after_redone()
        for name, stage in self._today.items():
            if name not in self._why_redone:
                self.taken[name] = self.earlier.stages[name]
            elif name not in after and name != self.start and self._has_live_results(stage):
                self.taken_in_part.append(name)

    def _after_redone(self) -> set[str]:
        """Adds the stages that depend on one that runs. A result also rests on what its stage depended on then."""
        dependents = defaultdict(list)
        for name, stage in self._today.items():
            earlier = self.earlier.stages.get(name)
            for before in (*stage.depends_on, *(earlier.depends_on if earlier else ())):
                dependents[before].append(name)
        after = set()
        pending = list(self._why_redone)
        while pending:
            before = pending.pop()
            for name in dependents.pop(before, ()):
                if name not in after and name != self._top:
                    self._why_redone[name] = f'it comes after "{before}"'
                after.add(name)
                pending.append(name)
        return after

    def _approvals_before_redone(self) -> set[str]:
        """The stages that hold a gate with `approvers`, and would be taken although something runs after them."""
        graph = StageGraph({name: stage.depends_on for name, stage in self._today.items()})
        gates = {name.partition("/")[0] for name, stage in self._by_name.items() if approvers_of(stage.spec)}
        redone = self._why_redone.keys()
        return {name for name in gates - redone if graph.downstream([name]) & redone}

    def _why_not_taken(self, stage: Stage) -> str | None:
        earlier = self.earlier.stages.get(stage.id)
        if stage.id == self._top:
            return "the rerun starts here" if stage.id == self.start else f'it holds "{self.start}"'
        if earlier is None:
            return "it is new"
        if earlier.state == "planned":
            return "it was only planned"
        if earlier.state not in ("completed", "skipped") and not earlier.continued:
            return f"it did not complete ({earlier.state})"
        if not earlier.is_live and any(self._was_less_real(key, stage) for key in earlier.roles):
            return "its result is from a mock or a dry run"
        if not set(earlier.spec.get("loops", ())) <= set(stage.spec.get("loops", ())):
            return "the revise around it has changed"
        if earlier.role != stage.role and "loops" in stage.spec:
            return "it has another role, and may be revised"
        if self.earlier.roles[earlier.role].worker == "report" and stage.id not in self._depended_on:
            return "a report is about its own run"
        return None

    def _was_less_real(self, key: str, stage: Stage) -> bool:
        """Whether a role's results were rehearsed, and today's would not be."""
        mode = self.earlier.roles[key].mode
        if mode != "mock":
            return mode == "dry-run"
        # The stage may have another role today, and so may one within it.
        within = [each for name, each in self._by_name.items() if name.startswith(f"{stage.id}/")]
        if key in self.plan.roles and key in self._role_keys_of([stage, *within]):
            return self.plan.roles[key].mode == "live"
        keys = {key, *self._role_keys_of([stage, *within])} & self.plan.roles.keys()
        return any(self.plan.roles[each].mode == "live" for each in keys)

    @staticmethod
    def _role_keys_of(stages: Iterable[Stage]) -> set[str]:
        """With a wrapper's role comes the one that it serves."""
        return {key for stage in stages for key in (stage.role, role_name(stage.role) or stage.role)}

    def _has_live_results(self, stage: Stage) -> bool:
        earlier = self.earlier.stages.get(stage.id)
        if earlier is None or len(earlier.card_ids) == 1:
            return False
        roles = [self.earlier.roles[key] for key in +earlier.completed if key not in self._redone_roles]
        work = [role for role in roles if role.worker == "gate" or not role.traits.coordinates]
        return any(role.mode == "live" for role in work)

    @cached_property
    def _redone_roles(self) -> set[str]:
        """The roles that only stages after the start in its groups have."""
        redone = [stage for name, stage in self._by_name.items() if self._is_redone_in_group(name)]
        others = [stage for name, stage in self._by_name.items() if not self._is_redone_in_group(name)]
        return self._role_keys_of(redone) - self._role_keys_of(others)

    def _is_redone_in_group(self, name: str) -> bool:
        return any(f"{name}/".startswith(f"{each}/") for each in self.redone_names)

    # Describing

    def _described(self, name: str) -> TakenStage:
        earlier = self.earlier.stages[name]
        is_whole = name in self.taken
        roles = earlier.roles if is_whole else earlier.roles - self._redone_roles
        edits = [*self._stage_edits(name, earlier.spec)]
        if _without_mode(earlier.role) != _without_mode(self._today[name].role):
            edits.append(f'stage "{name}": role')
        for key in sorted(roles):
            edits += self._edits_of_role(key)
        # What the earlier run had itself taken over may have been edited before that.
        if self.earlier.origin.rerun:
            taken_then = RerunReport.from_stored(self.earlier.origin.rerun).taken
            edits += [edit for each in taken_then if each.stage == name for edit in each.edits]
        return TakenStage(
            stage=name, whole=is_whole, edits=list(dict.fromkeys(edits)), note=self._note(earlier)
        )

    def _note(self, earlier: EarlierStage) -> str:
        if earlier.path not in self.taken:
            but = f", except in {', '.join(self.redone_names)}" if earlier.path == self._top else ""
            return f"each completed card that is asked the same again{but}"
        if earlier.continued:
            return "its failure, which retry --errors redoes"
        if earlier.state == "skipped":
            return "skipped"
        notes = []
        for reviser in earlier.spec.get("loops", ()):
            if reviser not in self.taken and self.earlier.stages[reviser].spec.get("own_tries"):
                notes.append(f'without the later tries that "{reviser}" asked for')
        if errors := earlier.result.get("errors"):
            notes.append(f"with {errors:,} failed, which retry --errors redoes")
        if earlier.result.get("synthesized_from"):
            notes.append("made up by a mock")
        return "; ".join(notes)

    def _stage_edits(self, name: str, earlier: Spec) -> Iterator[str]:
        """Of a stage and of those within it."""
        today = self._by_name[name].spec
        changed = stage_edits(_without_later_tries(earlier), today)
        inner = {each["spec"]["name"]: each for each in groups.inner_stages(earlier)}
        if "parameters" in changed:
            changed.remove("parameters")
            yield f"parameters: {', '.join(_changed_parameters(earlier, today))}"
        if "stages" in changed and self._outline(earlier) == self._outline(today):
            changed.remove("stages")
        if changed:
            yield f'stage "{name}": {", ".join(changed)}'
        for each, stage in inner.items():
            if each in self._by_name and not self._is_redone_in_group(each):
                yield from self._stage_edits(each, stage["spec"])

    def _outline(self, spec: Spec) -> object:
        """What a group is besides its stages' own settings."""
        group = spec.get("each", spec).get("group")
        if group is None:
            return None
        kept = [each for each in group["stages"] if not self._is_redone_in_group(each["spec"]["name"])]
        result = None if self.start.startswith(f"{group['name']}/") else group.get("result")
        return [(each["id"], _without_mode(each["role"]), each["depends_on"]) for each in kept], result

    def _edits_of_role(self, key: str) -> list[str]:
        earlier, today = self.earlier.roles[key], self.plan.roles.get(key)
        # A wrapper's role has no settings of its own.
        if today is None or key != earlier.name:
            return []
        if key not in self._role_edits:
            changed = [each for each in role_edits(earlier, today) if each not in _NO_EFFECT_ON_RESULTS]
            if "files" in changed:
                changed.remove("files")
                changed += self._changed_files(earlier, today)
            self._role_edits[key] = [f'role "{key}": {", ".join(changed)}'] if changed else []
        return self._role_edits[key]

    def _changed_files(self, earlier: Role, today: Role) -> list[str]:
        if not (earlier.snapshot and today.snapshot):
            return ["its files"]
        before, after = (
            folders.files_in(self.read_blob(each.reference)) for each in (earlier.snapshot, today.snapshot)
        )
        # These travel with the code that lies beside them, but their edits are reported by stage and by role.
        origin = self.plan.origin
        compiled = {Path(file) for file in (origin.workflow_file, *(origin.map_files or ())) if file}
        names = sorted(
            name
            for name in before.keys() | after.keys()
            if before.get(name) != after.get(name) and Path(today.snapshot.root, name) not in compiled
        )
        more = len(names) - _FILES_NAMED
        return [*names[:_FILES_NAMED], f"and {more:,} more files"] if more > 0 else names


def _without_mode(role_key: str) -> list[str]:
    """The key of a group's role ends with its mode, and a change of mode is no edit."""
    return role_key.split(":")[:2]


def _without_later_tries(spec: Spec) -> Spec:
    """The settings that made its own result."""
    own = spec.copy()
    own.pop("for_later_tries", None)
    return own


def _changed_parameters(earlier: Spec, today: Spec) -> list[str]:
    before, after = (
        spec.get("parameters", {}) | spec.get("long_parameters", {}) | spec.get("takes_parameters", {})
        for spec in (earlier, today)
    )
    changed = [
        name
        for name in before | after
        if name not in before or name not in after or before[name] != after[name]
    ]
    return changed or ["their types"]
