"""Makes a Suite of an eval config: adds its two roles, and says which files travel with each."""

from collections.abc import Mapping

from dispatch import BadInput, Preflight, digest
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.display_names import model_and_prompt
from workers.evaluation.preflight import roles, sandboxes
from workers.evaluation.preflight.harbor_tasks import rows_file
from workers.evaluation.preflight.judge_identity import JudgeIdentity
from workers.evaluation.preflight.unread_files import unread_files
from workers.evaluation.suite import Judge, RolePrompt, Suite
from workers.evaluation.tasks.fields import withheld_fields
from workers.evaluation.tasks.identity import copy_numbers
from workers.evaluation.tasks.task_sets import TaskSet, tasks_of
from workers.pipelines.agents.prompts import text_or_file

_JUDGING_INSTRUCTION = (
    "Judge the input `result`, which is an answer to the task in `item`."
    " Return the fields `score`, a number from {:g} to {:g}, and `feedback`."
)
# Workers whose results depend only on what a card's cache key covers. A Hermes profile or a person can change unseen.
_REUSABLE_WORKERS = ("command", "function", "judge", "pipeline")


def define_suite(
    check: Preflight,
    name: str,
    config: EvalConfig,
    environment: Mapping[str, str],
    *,
    acts: bool = True,
    arm: str = "",
    tasks: TaskSet | None = None,
) -> tuple[Suite, TaskSet]:
    """Adds the roles NAME.judge and, if the agent `acts`, NAME.act, and ships the tasks. Raises BadInput.

    Each further judge is NAME.judge.JUDGE. A role that differs from `arm` to arm ends in @ARM.
    """
    tasks = tasks or tasks_of(config)
    variant = f"@{arm}" if arm else ""
    judges_variant = variant if config.varies("judge", "judges", "backends") else ""
    (judge_name, first), *others = config.by_judge().items()
    judge = _add_judge(check, f"{name}.judge{judges_variant}", first)
    suite = Suite(
        acting_role=f"{name}.act{variant}",
        judging_role=judge.role,
        judging_instruction=judge.instruction,
        score_range=judge.score_range,
        judge_name=judge_name,
        other_judges={
            other: _add_judge(check, f"{name}.judge.{other}{judges_variant}", each) for other, each in others
        },
        tasks_file=check.ship(rows_file(config, tasks) if config.data.harbor else config.tasks_path),
        split_files={split: check.ship(file) for split, file in config.split_files.items()},
        seeded_split=config.seeded_split,
        task_filter=config.data.filter,
        copy_numbers=copy_numbers(tasks.tasks.values()) if tasks.is_numbered else None,
        concurrency=config.agent.concurrency,
        **config.eval.model_dump(),
        settings=config.settings,
        briefing=_role_prompt(config) if config.agent.role and acts else None,
    )
    _identify_judge(check, suite, config, environment)
    rows = list(tasks.tasks.values())
    for each, settings in roles.judges_with_settings(check, suite, config):
        if (hidden := withheld_fields(each, settings, rows)) is not None:
            suite.hidden_fields = sorted({*hidden, *(suite.hidden_fields or ())})
    if acts:
        _set_up_agent(check, suite, config, environment)
        settings = roles.acting_settings(check, suite.acting_role, config)
        suite.model, suite.prompt = model_and_prompt(config, settings)
        suite.backends_digest = digest([check.map_section("backends"), settings.get("backends")])
    for role, like in {suite.acting_role: config.agent.role, **dict.fromkeys(suite.judging_roles)}.items():
        if roles.mapped_worker(check, role, like) not in (None, *_REUSABLE_WORKERS):
            suite.unrepeatable_roles.append(role)
    return suite, tasks


def _role_prompt(config: EvalConfig) -> RolePrompt:
    params = dict(config.agent.params)
    template = params.pop("prompt", None)
    if params or not isinstance(template, str | None):
        message = "a role takes only a text `prompt` here. Its other settings belong in the runtime map."
        raise BadInput(config.problem(message, "agent.params"))
    if template:
        template = text_or_file(template, config.base)
    return RolePrompt(template=template, fields=config.agent.fields)


def _add_judge(check: Preflight, name: str, config: EvalConfig) -> Judge:
    if role := config.judge.get("role"):
        check.use_role(role)
        instruction = _JUDGING_INSTRUCTION.format(*config.score_range or (0, 1))
        return Judge(role=role, instruction=instruction, score_range=config.score_range)
    roles.add_judging_role(check, name, config)
    named = sandboxes.files_of_role(config, {"config": roles.judging_settings(check, name, config)})
    for path in [*config.record_folders, *unread_files(config, named, config.data_files)]:
        check.exclude(path, role=name)
    return Judge(role=name, score_range=config.score_range)


def _identify_judge(
    check: Preflight, suite: Suite, config: EvalConfig, environment: Mapping[str, str]
) -> None:
    settings = roles.judging_settings(check, suite.judging_role, config)
    module = roles.mapped_role(check, suite.judging_role).get("module")
    # The instruction counts because it tells a role the scale, on which its "passed" or "4/5" is read.
    judge = {"settings": settings, "module": module, "instruction": suite.judging_instruction}
    identity = JudgeIdentity(judge, config.base, environment)
    suite.judge_digest = identity.digest
    suite.judge_sources = [check.ship(file) for file in sorted(identity.sources)]
    if isinstance(settings.get("pass_score"), int | float):
        suite.pass_score = settings["pass_score"]


def _set_up_agent(check: Preflight, suite: Suite, config: EvalConfig, environment: Mapping[str, str]) -> None:
    role = suite.acting_role
    sandbox_keys = sandboxes.agent_keys(check, config, environment)
    roles.add_acting_role(check, role, config, sandbox_keys)
    # The tasks' files hold the answers, so the agent gets only those that its own settings name.
    definition = {
        **roles.mapped_role(check, config.agent.role or ""),
        **sandbox_keys,
        **roles.mapped_role(check, role),
        "config": roles.acting_settings(check, role, config),
    }
    wanted = sandboxes.files_of_role(config, definition)
    unwanted = [file for file in config.data_files if file.resolve() not in wanted]
    if definition.get("sandbox") not in (None, False):
        unwanted += sandboxes.hidden_from_agent(config, wanted, suite.judge_sources)
    for path in [*unwanted, *config.record_folders, *unread_files(config, wanted)]:
        check.exclude(path, role=role)
