"""An eval config made ready for a parent card: its roles, its tasks, and the two cards of each trial."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from dispatch import BadInput, Child, Context, Preflight, RoleOrigin, ShippedPath, Take, digest
from workers.evaluation.config import EvalConfig, shown_path
from workers.evaluation.judge_identity import JudgeIdentity
from workers.evaluation.tasks.reading import Task, TaskSet, load_tasks, task_key
from workers.llm.errors import ACCESS_REFUSED
from workers.pipelines.agents.prompts import filled, text_or_file
from workers.pipelines.outputs import RESULT_CODES
from workers.pipelines.settings import files_named
from workers.pipelines.stage_tasks import question_of

_NO_SANDBOX = (
    "The agent gets its own working folder, but runs as the node's user, with its files and network."
)
_JUDGE_IT = (
    "Judge the input `result`, which is an answer to the task in `item`."
    " Return the fields `score`, a number from {:g} to {:g}, and `feedback`."
)
# Workers whose results depend only on what a card's cache key covers. A Hermes profile or a person can change unseen.
_REUSABLE_WORKERS = ("command", "function", "judge", "pipeline")


class Briefing(BaseModel):
    """What a role of the user's own is told of a task. Not the whole row, which holds the answer."""

    template: str | None = None
    fields: list[str] | Literal["all"] = []

    def instruction(self, task: Task) -> str:
        if self.template is None:
            return question_of(task)
        return filled(self.template, task)

    def item(self, task: Task) -> Task:
        return {name: task[name] for name in task if self.fields == "all" or name in ("id", *self.fields)}


class Suite(BaseModel):
    """Keep this in the parent's config. On a node its paths then lead into the snapshot."""

    acting_role: str
    judging_role: str
    tasks_file: ShippedPath
    split_files: dict[str, ShippedPath]
    repeats: int
    concurrency: int
    retries: int
    backoff_ms: int
    briefing: Briefing | None = None
    # For a judge that is a role of the user's own, which may be an agent that needs telling.
    judging_instruction: str = ""
    judge_digest: str | None = None
    # The code of the user's own judge, by which the parent notices that `retry --refresh` has changed it.
    judge_sources: list[ShippedPath] = []
    score_range: tuple[float, float] | None = None
    # What counts as solved, if not the highest score.
    pass_score: float | None = None
    # The fields that make two rows the same task, if they are known.
    question_fields: list[str] | None = None
    # Those of the two roles whose earlier results are never reused.
    unrepeatable_roles: list[str] = []

    def judge_version(self) -> str:
        return digest([self.judge_digest, *(file.read_bytes().hex() for file in self.judge_sources)])

    def load_tasks(self) -> TaskSet:
        return load_tasks(self.tasks_file, self.split_files)


def define_suite(
    check: Preflight, name: str, config: EvalConfig, environment: Mapping[str, str], *, acts: bool = True
) -> tuple[Suite, TaskSet]:
    """In a parent's preflight: add the roles NAME.act and NAME.judge, and ship the tasks. Raises BadInput."""
    tasks_file = config.path(config.data.tasks)
    tasks = load_tasks(tasks_file, config.split_files)
    suite = Suite(
        acting_role=f"{name}.act",
        judging_role=config.judge.get("role") or f"{name}.judge",
        tasks_file=check.ship(tasks_file),
        split_files={split: check.ship(file) for split, file in config.split_files.items()},
        concurrency=config.agent.concurrency,
        **config.eval.model_dump(),
        briefing=_briefing(config) if config.agent.role and acts else None,
        score_range=config.score_range,
    )
    added = []
    if config.judge.get("role"):
        check.use_role(suite.judging_role)
        suite.judging_instruction = _JUDGE_IT.format(*suite.score_range or (0, 1))
    else:
        check.add_role(suite.judging_role, _judging_role(config), origin=origin_in(config, "judge", judge=""))
        added.append(suite.judging_role)
    _note_judge(check, suite, config, environment)
    if acts:
        _check_sandbox(check, config)
        _add_acting_role(check, suite.acting_role, config)
        added.append(suite.acting_role)
        named = files_named(acting_settings(check, suite.acting_role, config), config.base)
        wanted = {file.resolve() for file in named if os.path.isfile(file)}  # noqa: PTH113 - any text
        for file in config.data_files:
            if file.resolve() not in wanted:
                check.exclude(file, role=suite.acting_role)
    for role, like in ((suite.acting_role, config.agent.role), (suite.judging_role, None)):
        if _worker_of(check, role, like) not in (None, *_REUSABLE_WORKERS):
            suite.unrepeatable_roles.append(role)
    # Earlier runs' records can be huge, and they hold the answers.
    records = [config.path(".logs"), config.path(config.trainer.output_dir)]
    for folder in (each for each in records if not config.base.is_relative_to(each)):
        for role in added:
            check.exclude(folder, role=role)
    return suite, tasks


def acting_settings(check: Preflight, role: str, config: EvalConfig) -> dict[str, Any]:
    """The config that the acting role will have, with the runtime map's changes."""
    if config.agent.role:
        return _as_mapped(check, role, check.map_section("roles").get(config.agent.role, {}))
    return _as_mapped(check, role, pipeline_role(config))


def judging_settings(check: Preflight, role: str, config: EvalConfig) -> dict[str, Any]:
    """The config that the judging role will have, with the runtime map's changes."""
    if config.judge.get("role"):
        return _as_mapped(check, role, check.map_section("roles").get(role, {}))
    return _as_mapped(check, role, _judging_role(config))


def _as_mapped(check: Preflight, role: str, definition: Mapping[str, Any]) -> dict[str, Any]:
    mapped = check.map_section("roles").get(role, {})
    own, changes = definition.get("config"), mapped.get("config")
    own = own if isinstance(own, dict) else {}
    # A replay's map repeats the recorded config, which its fixtures then stand in for.
    if not isinstance(changes, dict) or "mock_evidence_dir" in changes:
        return own
    has_another_worker = mapped.get("adapter") not in (None, definition.get("adapter"))
    return changes if has_another_worker else own | changes


def _worker_of(check: Preflight, role: str, like: str | None) -> str | None:
    """As the runtime map names it. None for the roles that we define, and for a worker in the user's own code."""
    roles = check.map_section("roles")
    worker: str | None = roles.get(role, {}).get("adapter") or roles.get(like or "", {}).get("adapter")
    return worker


def _note_judge(check: Preflight, suite: Suite, config: EvalConfig, environment: Mapping[str, str]) -> None:
    settings = judging_settings(check, suite.judging_role, config)
    module = check.map_section("roles").get(suite.judging_role, {}).get("module")
    # A role is told the scale, and its "passed" or "4/5" is read on it.
    judge = {"settings": settings, "module": module, "instruction": suite.judging_instruction}
    identity = JudgeIdentity(judge, config.base, environment)
    suite.judge_digest = identity.digest
    suite.judge_sources = [check.ship(file) for file in sorted(identity.sources)]
    if isinstance(settings.get("pass_score"), int | float):
        suite.pass_score = settings["pass_score"]


def _check_sandbox(check: Preflight, config: EvalConfig) -> None:
    remedy = "Set sandbox.enabled: false to accept that."
    if config.demands_sandbox:
        raise BadInput(
            config.problem(f"cannot be honoured: there is none. {_NO_SANDBOX} {remedy}", "sandbox")
        )
    if config.asks_for_sandbox:
        check.warn(f"hermit would use a sandbox, and none is in force here. {_NO_SANDBOX} {remedy}")


def trial_key(task_id: object, repeat: int) -> str:
    return f"{task_key(task_id)}/{repeat}"


class TrialCards:
    """Makes trials' cards. With `reuse`, a trial that has completed anywhere in the store is not run again."""

    def __init__(self, card: Context, suite: Suite, *, reuse: bool = False) -> None:
        self._suite = suite
        roles = {suite.acting_role, suite.judging_role} - set(suite.unrepeatable_roles)
        self._fingerprints = {role: card.fingerprint(role) for role in roles if reuse}
        self._failures: dict[str, Any] = {
            "retries": suite.retries,
            "backoff_ms": suite.backoff_ms,
            "result_codes": RESULT_CODES,
            "stop_codes": [ACCESS_REFUSED],
        }

    def pair(
        self,
        task: Task,
        repeat: int,
        adapter: str | None,
        *,
        prefix: str = "",
        params: Mapping[str, Any] | None = None,
    ) -> Iterator[Child]:
        """PREFIX + TASK/REPEAT/act, then .../judge. `adapter` is a folder's reference; `params` overlay the agent's."""
        key, briefing = prefix + trial_key(task["id"], repeat), self._suite.briefing
        instruction = briefing.instruction(task) if briefing else ""
        asked = [briefing and briefing.model_dump(), adapter, params or {}, task, repeat]
        act_key = judge_key = None
        if acting := self._fingerprints.get(self._suite.acting_role):
            act_key = digest(["act", acting, *asked])
            if judging := self._fingerprints.get(self._suite.judging_role):
                judge_key = digest(["judge", judging, act_key])
        yield Child(
            f"{key}/act",
            self._suite.acting_role,
            instruction=instruction,
            params={"agent_params": params} if params else {},
            folders={"adapter": adapter} if adapter else {},
            item=briefing.item(task) if briefing else task,
            cache_key=act_key,
            **self._failures,
        )
        parts = {"result": "output", "summary": "summary", "artifacts": "artifacts"}
        yield self.judging(
            key, task, {name: Take(f"{key}/act", part) for name, part in parts.items()}, judge_key
        )

    def judging(self, key: str, task: Task, inputs: Mapping[str, Any], cache_key: str | None = None) -> Child:
        return Child(
            f"{key}/judge",
            self._suite.judging_role,
            instruction=self._suite.judging_instruction,
            # A low score is this card's finding, not its failure.
            params={"on_fail": "continue"},
            inputs=inputs,
            item=task,
            cache_key=cache_key,
            **self._failures,
        )


def pipeline_role(config: EvalConfig) -> dict[str, Any]:
    agent = config.agent
    settings = {
        "agent": _code(config, agent.name or ""),
        "params": agent.params,
        "base": str(config.base),
        "timeout_min": agent.timeout_min,
        "model": config.model,
        "backends": config.backends,
        # An answer that was cut off is still judged, and counted as such.
        "keep_unfinished": True,
    }
    return {"adapter": "pipeline", "config": settings, "limits": {"concurrency": agent.concurrency}}


def origin_in(config: EvalConfig, key: str, **renamed: str) -> RoleOrigin:
    return RoleOrigin(shown_path(config.file), key, renamed)


def agent_origin(config: EvalConfig) -> RoleOrigin:
    return origin_in(config, "agent", agent="name")


def _add_acting_role(check: Preflight, name: str, config: EvalConfig) -> None:
    agent = config.agent
    if not agent.role:
        check.add_role(name, pipeline_role(config), origin=agent_origin(config))
        return
    changes: dict[str, Any] = {}
    own = check.map_section("roles").get(agent.role, {}).get("limits")
    # A named limit is shared with other roles, so a default of ours has no place in it.
    keeps_its_own = isinstance(own, dict) and (own.get("concurrency") or own.get("name"))
    if "concurrency" in agent.model_fields_set or not keeps_its_own:
        changes["limits"] = {"concurrency": agent.concurrency}
    if agent.timeout_min:
        changes["config"] = {"deadline_ms": max(round(agent.timeout_min * 60_000), 1)}
    if _worker_of(check, name, agent.role) == "pipeline":
        changes.setdefault("config", {})["keep_unfinished"] = True
    check.add_role(name, changes, like=agent.role, origin=agent_origin(config))
    # So that the run's replay map defines it too.
    check.use_role(agent.role)


def _judging_role(config: EvalConfig) -> dict[str, Any]:
    settings = {key: value for key, value in config.judge.items() if value is not None}
    path, name = settings.pop("path", None), settings.pop("name", "score")
    settings.pop("role", None)
    settings.pop("score_range", None)
    is_spelt_out = not path or ":" in path
    settings |= {
        "judge": _code(config, (path or name) if is_spelt_out else f"{path}:{name}"),
        "base": str(config.base),
    }
    if settings["judge"] == "rubric":
        settings = {"model": config.model, "backends": config.backends} | settings
    return {"adapter": "judge", "config": settings}


def _code(config: EvalConfig, reference: str) -> str:
    source, _, name = reference.rpartition(":")
    return f"{config.path(source)}:{name}" if Path(source).suffix == ".py" else reference


def _briefing(config: EvalConfig) -> Briefing:
    params = dict(config.agent.params)
    template = params.pop("prompt", None)
    if params or not isinstance(template, str | None):
        message = "a role takes only a text `prompt` here. Its other settings belong in the runtime map."
        raise BadInput(config.problem(message, "agent.params"))
    return Briefing(template=template and text_or_file(template, config.base), fields=config.agent.fields)
