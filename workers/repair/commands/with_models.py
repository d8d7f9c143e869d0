"""The stages that models can do. Each command asks every model given, so that their answers can be compared."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dispatch import BadInput
from dispatch.commands import together
from workers.repair.commands import kit
from workers.repair.commands.kit import CommandAnswer, Document
from workers.repair.names import Stage

_asking_options = together(
    kit.model_options(),
    click.option("--emit-run-plan", is_flag=True, help="Print what would be asked of whom, and ask nothing."),
    click.option("--allow-provider-errors", is_flag=True, help="Exit 0 even if a model fails."),
)


@kit.subcommand("intake-models")
@kit.task_options
@_asking_options
def intake_models(
    task_text: str | None, task_file: Path | None, process_id: str | None, **how: Any
) -> CommandAnswer:
    """Have models write a brief.

    \b
    Example:
      dispatch meta-harness intake-models --task-file task.md --model openai/gpt-5-mini
    """
    from workers.repair.rules import requests

    request = requests.for_brief(kit.task_from(task_text, task_file), process_id)
    return _ask_all(
        "intake", request, {key: request[key] for key in ("process_id", "stage", "status")}, **how
    )


@kit.subcommand("world-models")
@kit.regeneration_options
@_asking_options
def world_models(
    brief: Document,
    source_world: Document | None,
    governance_directive: Document | None,
    process_id: str | None,
    **how: Any,
) -> CommandAnswer:
    """Have models write a world.

    \b
    Example:
      dispatch meta-harness world-models --brief brief.json --model openai/gpt-5-mini
    """
    from workers.repair.rules import requests

    asking = requests.for_world(brief, source_world, governance_directive, process_id)
    request = asking.pop("request")
    about = {
        "brief_id": brief.get("brief_id"),
        "source_world_id": (source_world or {}).get("world_id"),
        "governance_target": (governance_directive or {}).get("target"),
    }
    return _ask_all("world", request, asking | about, **how)


@kit.subcommand("review-models")
@kit.world_option
@kit.run_option
@_asking_options
def review_models(world: Document, run: Document, **how: Any) -> CommandAnswer:
    """Have models review a run.

    \b
    Example:
      dispatch meta-harness review-models --world world.json --run run.json --model openai/gpt-5-mini
    """
    from workers.repair.documents import with_review
    from workers.repair.rules import requests
    from workers.repair.rules.logic import evaluate_logic

    def evaluated(result: Document) -> Document:
        return {"evaluation": evaluate_logic(world, with_review(run, result["review"]))}

    request = requests.for_review(world, run)
    about = {
        "world_id": world.get("world_id"),
        "run_id": run.get("run_id"),
        "review_modes": request["payload"]["review_modes"],
        "deterministic_status": request["payload"]["deterministic_evaluation"]["overall_status"],
    }
    return _ask_all("review", request, about, evaluated, **how)


@kit.subcommand("operation-models")
@kit.planning_options
@_asking_options
def operation_models(
    brief: Document, world: list[Document], allowed: tuple[str, ...], **how: Any
) -> CommandAnswer:
    """Have models write a plan of operations, and run it.

    \b
    Example:
      dispatch meta-harness operation-models --brief brief.json --world world.json --model openai/gpt-5-mini
    """
    from workers.repair.rules import requests
    from workers.repair.rules.plans import orchestrate

    worlds = kit.distinct(world)

    def executed(result: Document) -> Document:
        ran = orchestrate(brief, worlds, result["operation_plan"], allowed)
        return {"status": ran["status"], "execution": ran["execution"]}

    about = {
        "brief_id": brief.get("brief_id"),
        "world_ids": [each.get("world_id") for each in worlds],
        "allowed_operations": list(allowed),
    }
    return _ask_all("operation", requests.for_plan(brief, worlds, allowed), about, executed, **how)


def _ask_all(
    stage: Stage,
    request: Document,
    about: Document,
    follow_up: Callable[[Document], Document] = dict,
    *,
    model: tuple[str, ...],
    models_config: Path | None,
    emit_run_plan: bool,
    allow_provider_errors: bool,
) -> CommandAnswer:
    """`follow_up` gives what the rules make of one model's answer."""
    from workers.repair.models.calls import ask_one, errors_in, model_run

    if not (endpoints := kit.endpoints_from(model, models_config)):
        raise BadInput("give at least one --model, or a --models-config that lists one")
    models = [endpoint.described() for endpoint in endpoints]
    run_plan = about | {"models": models, "response_schema": request["response_schema"]}
    if emit_run_plan:
        return CommandAnswer(run_plan)
    results = [ask_one(stage, request, endpoint) for endpoint in endpoints]
    run = model_run([result if "error" in result else result | follow_up(result) for result in results])
    return CommandAnswer(
        {"run_plan": run_plan, **run}, errors=() if allow_provider_errors else errors_in(run)
    )
