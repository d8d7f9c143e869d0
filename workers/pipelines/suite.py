"""An eval config made ready for a parent card: its roles, its tasks, and the two cards of each trial."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from dispatch import BadInput, Child, Context, Preflight, ShippedPath, Take, digest
from workers.pipelines.agents.prompts import filled, text_or_file
from workers.pipelines.config import EvalConfig
from workers.pipelines.stage_tasks import PROMPT_FIELDS
from workers.pipelines.tasks import Task, TaskSet, load_tasks, task_key
from workers.pipelines.trials import RESULT_CODES

NO_SANDBOX = (
    "the config asks for a sandbox (hermit's default), and none is in force. The agent gets its own working"
    " folder, but runs as the node's user, with its files and network. Set sandbox.enabled: false to accept that."
)


_JUDGE_IT = (
    "Judge the input `result`, which is an answer to the task in `item`."
    " Return the fields `score`, a number from 0 to 1, and `feedback`."
)


class Briefing(BaseModel):
    """What a role of the user's own is told of a task. Not the whole row, which holds the answer."""

    template: str | None = None
    fields: list[str] | Literal["all"] = []

    def instruction(self, task: Task) -> str:
        if self.template is None:
            return next((task[name] for name in PROMPT_FIELDS if isinstance(task.get(name), str)), "")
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

    def load_tasks(self) -> TaskSet:
        return load_tasks(self.tasks_file, self.split_files)


def define_suite(
    check: Preflight, name: str, config: EvalConfig, *, hide_data: bool = False, acts: bool = True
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
        briefing=_briefing(config, tasks) if config.agent.role and acts else None,
    )
    added = []
    if config.judge.get("role"):
        check.use_role(suite.judging_role)
        suite.judging_instruction = _JUDGE_IT
    else:
        check.add_role(suite.judging_role, _judging_role(config))
        added.append(suite.judging_role)
    if acts:
        _add_acting_role(check, suite.acting_role, config)
        added.append(suite.acting_role)
        if config.asks_for_sandbox:
            check.warn(NO_SANDBOX)
        if hide_data or config.asks_for_sandbox:
            for file in (tasks_file, *config.split_files.values()):
                check.exclude(file, role=suite.acting_role)
    # Earlier runs' records can be huge, and they hold the answers.
    records = [config.path(".logs"), config.path(config.trainer.output_dir)]
    for folder in (each for each in records if not config.base.is_relative_to(each)):
        for role in added:
            check.exclude(folder, role=role)
    return suite, tasks


def trial_key(task_id: object, repeat: int) -> str:
    return f"{task_key(task_id)}/{repeat}"


class TrialCards:
    """Makes trials' cards. With `reuse`, a trial that has completed anywhere in the store is not run again."""

    def __init__(self, card: Context, suite: Suite, *, reuse: bool = False) -> None:
        self._suite = suite
        self._fingerprints = (
            (card.fingerprint(suite.acting_role), card.fingerprint(suite.judging_role)) if reuse else None
        )
        self._failures: dict[str, Any] = {
            "retries": suite.retries,
            "backoff_ms": suite.backoff_ms,
            "result_codes": RESULT_CODES,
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
        act_key = judge_key = None
        if self._fingerprints:
            act_key = digest(
                [
                    "act",
                    self._fingerprints[0],
                    briefing and briefing.model_dump(),
                    adapter,
                    params or {},
                    task,
                    repeat,
                ]
            )
            judge_key = digest(["judge", self._fingerprints[1], act_key])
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
    }
    return {"adapter": "pipeline", "config": settings, "limits": {"concurrency": agent.concurrency}}


def _add_acting_role(check: Preflight, name: str, config: EvalConfig) -> None:
    agent = config.agent
    if not agent.role:
        check.add_role(name, pipeline_role(config))
        return
    changes: dict[str, Any] = {}
    own = check.map_section("roles").get(agent.role, {}).get("limits")
    # A named limit is shared with other roles, so a default of ours has no place in it.
    keeps_its_own = isinstance(own, dict) and (own.get("concurrency") or own.get("name"))
    if "concurrency" in agent.model_fields_set or not keeps_its_own:
        changes["limits"] = {"concurrency": agent.concurrency}
    if agent.timeout_min:
        changes["config"] = {"deadline_ms": max(round(agent.timeout_min * 60_000), 1)}
    check.add_role(name, changes, like=agent.role)
    # So that the run's replay map defines it too.
    check.use_role(agent.role)


def _judging_role(config: EvalConfig) -> dict[str, Any]:
    settings = {key: value for key, value in config.judge.items() if value is not None}
    path, name = settings.pop("path", None), settings.pop("name", "score")
    settings.pop("role", None)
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


def _briefing(config: EvalConfig, tasks: TaskSet) -> Briefing:
    params = dict(config.agent.params)
    template = params.pop("prompt", None)
    if params or not isinstance(template, str | None):
        message = "a role takes only a text `prompt` here. Its other settings belong in the runtime map."
        raise BadInput(config.problem(message, "agent.params"))
    briefing = Briefing(template=template and text_or_file(template, config.base), fields=config.agent.fields)
    for task in tasks.tasks.values():
        try:
            instruction = briefing.instruction(task)
        except (TypeError, ValueError) as error:
            raise BadInput(
                config.problem(f'does not fit the task "{task["id"]}": {error}', "agent.params.prompt")
            ) from None
        if not (instruction or briefing.fields):
            message = (
                f'the task "{task["id"]}" has no {", ".join(PROMPT_FIELDS)} to use as the role\'s instruction.'
                ' Give agent.params.prompt, such as "Solve {problem}", or agent.fields.'
            )
            raise BadInput(config.problem(message, "agent.role"))
    return briefing
