"""harbor-task, and the process's stages one at a time."""

from pathlib import Path

import click

from dispatch import BadInput, Problem
from workers.repair.commands import kit
from workers.repair.commands.kit import CommandAnswer, Document

_plan_option = kit.artefact_option("--plan", "operation_plan", "The operations to run.")


@kit.subcommand("harbor-task")
@kit.planning_options
@kit.output_option()
@_plan_option
@click.option("--task-id", metavar="ID", help="Names the package. Default: made from the brief.")
@kit.model_options(does="the package's runner asks for a plan")
def harbor_task(
    brief: Document,
    world: list[Document],
    allowed: tuple[str, ...],
    output: Path,
    plan: Document | None,
    task_id: str | None,
    model: tuple[str, ...],
    models_config: Path | None,
) -> CommandAnswer:
    """Package a planning task as Harbor-shaped files.

    \b
    Example:
      dispatch meta-harness harbor-task --brief brief.json --world world.json --output task
    """
    from workers.repair.harbor import package
    from workers.repair.process.files import replace_folder

    models = [endpoint.described() for endpoint in kit.endpoints_from(model, models_config)]
    made = package(brief, kit.distinct(world), plan, task_id=task_id, allowed=allowed, models=models)
    replace_folder(output, made.files)
    return CommandAnswer(made.summary(output), f"{made.task_id}  {made.status}\n  files: {output}")


@kit.subcommand("intake")
@kit.task_options
def intake(task_text: str | None, task_file: Path | None, process_id: str | None) -> CommandAnswer:
    """Print the request for a brief.

    \b
    Example:
      dispatch meta-harness intake --task-file task.md
    """
    from workers.repair.rules import requests

    return CommandAnswer(requests.for_brief(kit.task_from(task_text, task_file), process_id))


@kit.subcommand("world-request")
@kit.regeneration_options
def world_request(
    brief: Document,
    source_world: Document | None,
    governance_directive: Document | None,
    process_id: str | None,
) -> CommandAnswer:
    """Print the request for a world.

    \b
    Example:
      dispatch meta-harness world-request --brief brief.json
    """
    from workers.repair.rules import requests

    return CommandAnswer(requests.for_world(brief, source_world, governance_directive, process_id))


@kit.subcommand("logic-evaluate")
@kit.world_option
@kit.run_option
def logic_evaluate(world: Document, run: Document) -> CommandAnswer:
    """Hold a run against a world's logic profile.

    \b
    Example:
      dispatch meta-harness logic-evaluate --world world.json --run run.json
    """
    from workers.repair.rules.logic import evaluate_logic

    return CommandAnswer(evaluate_logic(world, run))


@kit.subcommand("review")
@kit.world_option
@kit.run_option
@kit.path_option("--review-response", help="A reviewer's answer: JSON, or text with a fenced block of it.")
def review(world: Document, run: Document, review_response: Path | None) -> CommandAnswer:
    """Ask for a review, or add one to a run.

    \b
    Example:
      dispatch meta-harness review --world world.json --run run.json
    """
    from dispatch.files import read_text
    from workers.repair.documents import with_review
    from workers.repair.models.calls import read_answer
    from workers.repair.rules import requests
    from workers.repair.rules.logic import evaluate_logic

    request = requests.for_review(world, run)
    if review_response is None:
        return CommandAnswer(request)
    text = read_text(review_response)
    try:
        reviewed = with_review(run, read_answer("review", request, text)["review"])
    except BadInput as error:
        raise BadInput(*(Problem(str(each), str(review_response)) for each in error.problems)) from None
    return CommandAnswer({"updated_run": reviewed, "evaluation": evaluate_logic(world, reviewed)})


@kit.subcommand("operation-apply")
@kit.world_option
@kit.artefact_option("--operation", "operation", "The operation and its axis.", required=True)
@kit.artefact_option("--other-world", "world", "The right-hand side of a product.")
def operation_apply(world: Document, operation: Document, other_world: Document | None) -> CommandAnswer:
    """Apply one operation to a copy of a world.

    \b
    Example:
      dispatch meta-harness operation-apply --world world.json --operation subset.json
    """
    from workers.repair.rules.operations import apply_operation

    return CommandAnswer(
        apply_operation(world, operation | ({} if other_world is None else {"other_world": other_world}))
    )


@kit.subcommand("operation-orchestrate")
@kit.planning_options
@_plan_option
@click.option("--emit-request", is_flag=True, help="Print the request for a plan, and run none.")
def operation_orchestrate(
    brief: Document,
    world: list[Document],
    allowed: tuple[str, ...],
    plan: Document | None,
    emit_request: bool,
) -> CommandAnswer:
    """Run a plan, or print the request for one.

    \b
    Example:
      dispatch meta-harness operation-orchestrate --brief brief.json --world world.json --plan plan.json
    """
    from workers.repair.rules.plans import orchestrate

    return CommandAnswer(orchestrate(brief, kit.distinct(world), None if emit_request else plan, allowed))


@kit.subcommand("govern")
@kit.brief_option
@kit.artefact_option("--source-world", "world", "The world that the proposal is about.", required=True)
@kit.artefact_option("--proposal", "governance_proposal", "The change that is proposed.", required=True)
@kit.artefact_option("--decision", "governance_decision", "What was decided about it.", required=True)
@kit.process_id_option
def govern(
    brief: Document, source_world: Document, proposal: Document, decision: Document, process_id: str | None
) -> CommandAnswer:
    """Apply a decision to a proposal.

    \b
    Example:
      dispatch meta-harness govern --brief brief.json --source-world world.json \\
        --proposal proposal.json --decision decision.json
    """
    from workers.repair.rules import governance

    claim = governance.claimed_ruling(decision)
    outcome = governance.govern(
        brief, source_world, proposal, decision, approval=claim, process_id=process_id
    )
    kit.warn_of_claim(outcome)
    return CommandAnswer(outcome)
