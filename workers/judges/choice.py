"""The built-in judge of multiple-choice tasks. Standard library only."""

from collections.abc import Iterable
from typing import Any

from workers.judges.choice_replies import chosen_options
from workers.judges.choice_tasks import options_of, right_option
from workers.judges.matching import Task, answer_in, brief, without_tag
from workers.judges.settings import JudgeSettings
from workers.pipelines.stage_tasks import question_of
from workers.pipelines.types import JudgeResult


def judge_by_choice(settings: JudgeSettings, task: Task, output: Any) -> JudgeResult:
    options = options_of(settings, task)
    right, _ = right_option(settings, task, options)
    answer = answer_in(output, settings)
    if answer is None:
        return without_tag(settings)
    chosen = sorted(chosen_options(answer, options, question_of(task)), key=options.index)
    extra = {"chosen": [option.letter for option in chosen]}
    if chosen == [right]:
        return JudgeResult(1.0, "correct", extra)
    if not chosen:
        got = f"no choice in {brief(answer)}"
    elif len(chosen) == 1:
        got = str(chosen[0])
    else:
        got = f"an ambiguous answer: {' or '.join(extra['chosen'])}"
    return JudgeResult(0.0, f"expected {right}, got {got}", extra)


def mixed_references(settings: JudgeSettings, tasks: Iterable[Task]) -> str | None:
    """If one task's number can only be an option's text, another's that looks like an index may be a text too."""
    examples = {}
    for task in tasks:
        option, kinds = right_option(settings, task, options_of(settings, task))
        if "index" in kinds and "text" not in kinds:
            examples["index"] = task["id"]
        elif "text" in kinds and "index" not in kinds and option.text.isdigit():
            examples["text"] = task["id"]
    if len(examples) < 2:
        return None
    return (
        f'the reference of the task "{examples["index"]}" reads as an index, and that of "{examples["text"]}" as an'
        " option's text. Say which they are with `reference_is`."
    )
