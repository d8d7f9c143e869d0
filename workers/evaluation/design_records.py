"""Makes the `Design` of each arm when an evaluation begins, and records it."""

import json
from collections.abc import Collection, Iterable, Mapping

from dispatch import Context, digest
from workers.evaluation.design import RECORDS, Design, StageAddress
from workers.evaluation.preflight.evaluation import EvalSettings, PreparedEvaluation
from workers.evaluation.request import design_input
from workers.evaluation.results.formats import json_line
from workers.evaluation.suite import Suite
from workers.evaluation.tasks.selection import choose_tasks
from workers.evaluation.tasks.task_sets import Task
from workers.stats.racing import comparison_points

# The store's records of which agents have been evaluated, and on what.
_HISTORY = "eval.history"


def address_of(card: Context, arm: str) -> StageAddress:
    return StageAddress(run_id=card.run_id, stage=f"{card.path}/{arm}" if arm else card.path, arm=arm or None)


def recorded_designs(
    card: Context, settings: EvalSettings, prepared: PreparedEvaluation
) -> dict[str, Design]:
    """By arm. They are made once, so that no later attempt changes what the evaluation covers."""
    records = card.records(RECORDS)
    stages = {arm: address_of(card, arm).stage for arm in prepared.suites}
    recorded = {arm: records.get(stage) for arm, stage in stages.items()}
    if None in recorded.values():
        designs = _new_designs(card, settings, prepared)
        recorded = {arm: records.put(stages[arm], design.model_dump()) for arm, design in designs.items()}
    return {arm: Design(**design) for arm, design in recorded.items()}


def _new_designs(card: Context, settings: EvalSettings, prepared: PreparedEvaluation) -> dict[str, Design]:
    designs = {}
    for arm, suite in prepared.suites.items():
        if settings.rejudge:
            designs[arm] = _rejudge_design(card, settings, suite, arm)
        else:
            designs[arm] = _acting_design(card, settings, prepared, arm)
        _note_judging(designs[arm], suite)
    if settings.fresh or settings.reuse == "additions":
        _settle_reuse(card, designs, prepared.suites, is_fresh=settings.fresh)
    return designs


def _acting_design(card: Context, settings: EvalSettings, prepared: PreparedEvaluation, arm: str) -> Design:
    suite = prepared.suites[arm]
    tasks = suite.load_tasks()
    chosen = choose_tasks(tasks, settings)
    if settings.race:
        # A file is often sorted by topic or by difficulty, and its first tasks would then decide the race.
        chosen = sorted(chosen, key=lambda task: digest(suite.reusable(task)))
    # A folder that an earlier stage hands on takes the place of the role's own adapter.
    if reference := card.folders.get("adapter"):
        label, commit = "folders.adapter", None
    else:
        adapter = prepared.arms[card.params.get("arm", "adapter")]
        label, commit = adapter.label, adapter.commit
        reference = card.save(adapter.path) if adapter.path else None
    return Design(
        config=str(settings.config),
        overrides=settings.overrides,
        settings=suite.settings,
        model=suite.model,
        prompt=suite.prompt,
        split=settings.split or tasks.default_split,
        tasks=_save_tasks(card, chosen),
        task_count=len(chosen),
        sample_seed=(settings.seed or 0) if settings.sample else None,
        repeats=settings.repeats or suite.repeats,
        stops=comparison_points(len(chosen)) if settings.race else [],
        adapter=label,
        adapter_reference=reference,
        commit=commit,
        acted_in=address_of(card, arm),
        ran_in_containers=bool(suite.task_archives),
    )


def _rejudge_design(card: Context, settings: EvalSettings, suite: Suite, arm: str) -> Design:
    """The earlier evaluation's design, with today's config."""
    design = Design(**card.inputs[design_input(arm)])
    design.config = str(settings.config)
    design.overrides = settings.overrides
    design.coverage = None
    design.agent_changed_since = None
    # A corrected reference answer is part of today's judge.
    today = suite.load_tasks().tasks
    with card.fetch(design.tasks).open() as lines:
        answered = map(json.loads, lines)
        design.tasks = _save_tasks(card, (today.get(str(task["id"]), task) for task in answered))
    return design


def _note_judging(design: Design, suite: Suite) -> None:
    design.judge_name = suite.judge_name
    design.other_judges = {name: judge.score_range for name, judge in suite.other_judges.items()}
    design.judge_digest = suite.judge_digest
    design.judge_version = suite.judge_version()
    design.score_range = suite.score_range
    design.question_fields = suite.question_fields
    design.pass_score = suite.pass_score
    design.pass_at = suite.pass_at
    design.group_by = suite.group_by


def _settle_reuse(
    card: Context, designs: Mapping[str, Design], suites: Mapping[str, Suite], *, is_fresh: bool
) -> None:
    """Whoever adds an arm, tasks, repeats or a judge wants the rest kept. Whoever adds nothing wants a new sample.

    Only a completed evaluation covers anything, so one that was stopped adds as much when it is started again.
    """
    history = card.records(_HISTORY, shared=True)
    agents = {}
    for arm, design in designs.items():
        suite = suites[arm]
        briefing = suite.briefing.model_dump() if suite.briefing else None
        agents[arm] = digest([card.fingerprint(suite.acting_role), briefing, design.adapter_reference])
        judges = list(map(card.fingerprint, suite.judging_roles))
        design.coverage = digest([agents[arm], design.tasks, design.repeats, judges])
    # Arms that different evaluations have covered are an addition to each of them.
    covering = [{key for _, key in history.scan(f"{design.coverage}/")} for design in designs.values()]
    adds_something = not set.intersection(*covering)
    this_evaluation = _key_of(designs.values())
    for arm, design in designs.items():
        # A record keeps the first value that was put.
        is_known = history.put(agents[arm], this_evaluation) != this_evaluation
        design.reuse = "findings" if adds_something and is_known and not is_fresh else "nothing"
        if not (is_known or is_fresh):
            design.agent_changed_since = _run_extended(card, design, designs.values())


def _run_extended(card: Context, design: Design, all_arms: Iterable[Design]) -> str | None:
    """This arm's last completed run, if that had other arms, tasks, repeats or judges.

    Its user may then expect that run's trials to be reused.
    """
    history = card.records(_HISTORY, shared=True)
    earlier = [
        value for _, value in history.scan(_scopes_key(card, design)) if value["run_id"] != card.run_id
    ]
    if earlier and earlier[-1]["scope"] != _scope_of(design, all_arms):
        return str(earlier[-1]["run_id"])
    return None


def _scopes_key(card: Context, design: Design) -> str:
    arm = digest([card.mode, design.config, design.settings, design.model, design.prompt, design.adapter])
    return f"scope/{arm}/"


def _scope_of(design: Design, all_arms: Iterable[Design]) -> str:
    judges = [design.judge_digest, list(design.other_judges)]
    return digest([design.tasks, design.repeats, judges, [each.settings for each in all_arms]])


def note_completed(card: Context, designs: Collection[Design]) -> None:
    history = card.records(_HISTORY, shared=True)
    this_evaluation = _key_of(designs)
    for design in designs:
        if design.coverage:
            history.put(f"{design.coverage}/{this_evaluation}", this_evaluation)
            scope = {"run_id": card.run_id, "scope": _scope_of(design, designs)}
            history.put(f"{_scopes_key(card, design)}{card.run_id}", scope)


def _key_of(designs: Iterable[Design]) -> str:
    """The same for every start of one evaluation."""
    return digest(sorted(str(design.coverage) for design in designs))


def _save_tasks(card: Context, tasks: Iterable[Task]) -> str:
    file = card.workdir / "tasks.jsonl"
    with file.open("wb") as lines:
        lines.writelines(map(json_line, tasks))
    return card.save(file)
