"""process and autonomous."""

from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dispatch import BadInput, check_output_folder, format_usd
from dispatch.commands import together, warn
from workers.repair.commands import kit
from workers.repair.commands.kit import CommandAnswer, Document
from workers.repair.names import SCOPES, STAGES

if TYPE_CHECKING:
    from workers.repair.process.sources import ArtefactSources, Wait
    from workers.repair.process.state import RepairProcess

_QUEUED = {
    "task_run": "One run's evidence.",
    "operation_plan": "Operations to try on the world.",
    "governance_proposal": "A change that is proposed.",
    "governance_decision": "What was decided about it.",
}


def _artefact_options(*, repeatable: bool) -> kit.Decorator:
    return together(
        kit.artefact_option("--brief", "brief", "What is to be found out."),
        kit.artefact_option("--world", "world", "The model of the problem."),
        *(
            kit.artefact_option(_flag(kind), kind, meaning, multiple=repeatable)
            for kind, meaning in _QUEUED.items()
        ),
        kit.output_option("--output-dir", required=False),
        kit.path_option(
            "--ledger", help="The ledger to append to. Default: process_ledger.jsonl in --output."
        ),
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _limit(flag: str, kind: Any, meaning: str) -> kit.Decorator:
    metavar = None if isinstance(kind, click.Choice) else "N"
    return click.option(flag, type=kind, metavar=metavar, help=meaning)


_model_options = together(
    kit.model_options("intake", "writes a missing brief"),
    kit.model_options("world", "writes a missing world"),
    kit.model_options("review", "reviews a run that has no review"),
    kit.model_options("operation", "writes a missing plan"),
)


@kit.subcommand("process")
@click.argument("task_text")
@kit.process_id_option
@_artefact_options(repeatable=False)
@_model_options
def process(
    task_text: str, process_id: str | None, output: Path | None, ledger: Path | None, **options: Any
) -> CommandAnswer:
    """Take a task as far as its files allow.

    \b
    Example:
      dispatch meta-harness process "Why do refunds go wrong?" --brief brief.json --output out
    """
    from workers.repair.documents import process_id_for
    from workers.repair.process.passes import Pass
    from workers.repair.process.state import RepairProcess

    task = kit.task_from(task_text, None)
    sources = _sources({kind: [options[kind]] for kind in _QUEUED if options[kind] is not None}, options)
    state = RepairProcess(task, process_id or process_id_for(task), sources, makes_packages=bool(output))
    ledger = _opened(output, ledger)
    try:
        only = Pass(state).run(options["brief"], options["world"])
    finally:
        _save(state, output, ledger)
    result = _located(only.result, state, output, ledger)
    return CommandAnswer(result, _in_words(result, result, only.wait))


@kit.subcommand("autonomous")
@kit.task_options
@_artefact_options(repeatable=True)
@kit.artefact_option("--world-candidate", "world", "The world after an accepted change.", multiple=True)
@_limit("--max-iterations", int, "Stop after this many passes. Default: 10.")
@_limit("--max-world-regenerations", int, "Stop after this many new worlds. Default: 4.")
@_limit("--max-governance-actions", int, "Stop after this many decisions. Default: 8.")
@_limit(
    "--max-cost-usd",
    float,
    "Stop once runs and models have cost this. Every paid model then needs a price."
    " One run can pass it, as its cost is known only afterwards.",
)
@_limit(
    "--stagnation-window",
    int,
    "Stop once there are more scores than this, and the last N are alike. Default: 3.",
)
@_limit("--improvement-threshold", float, "Scores closer than this are alike. Default: 0.02.")
@_limit(
    "--selection-strategy",
    click.Choice(["hill_climb", "none"]),
    "hill_climb, the default, stops when a new world is no better.",
)
@_limit("--batch-size", int, "Only passed on in the result. Default: 1.")
@click.option(
    "--auto-accept-scope",
    type=click.Choice(SCOPES),
    metavar="SCOPE",
    multiple=True,
    help="Accept changes of this scope without a person. Only run_only, the default, is allowed.",
)
@click.option(
    "--require-human-for",
    type=click.Choice(SCOPES),
    metavar="SCOPE",
    multiple=True,
    help="Have a person accept changes of this scope: run_only. world_schema and world_generator always need one.",
)
@_model_options
def autonomous(
    task_text: str | None,
    task_file: Path | None,
    process_id: str | None,
    output: Path | None,
    ledger: Path | None,
    **options: Any,
) -> CommandAnswer:
    """Repeat the process within limits.

    Each repeated option is a queue, taken in order. When one runs dry, the status names what is missing.

    \b
    Example:
      dispatch meta-harness autonomous --task-file task.md --brief brief.json --world world.json \\
        --task-run run.json --operation-plan plan.json --max-cost-usd 5
    """
    from dispatch import parse
    from workers.repair.models.endpoints import check_prices
    from workers.repair.process.autonomy import AutonomousLoop
    from workers.repair.process.limits import AutonomyLimits
    from workers.repair.process.state import RepairProcess
    from workers.repair.rules.evaluations import refuse_unlike
    from workers.repair.rules.scoring import require_reward

    task = kit.task_from(task_text, task_file)
    if len(options["governance_proposal"]) != len(options["governance_decision"]):
        raise BadInput("give as many of --governance-proposal as of --governance-decision")
    for number, run in enumerate(options["task_run"], start=1):
        require_reward(run, f"--task-run number {number}")
    refuse_unlike(*options["task_run"])
    options["auto_accept_scopes"] = options["auto_accept_scope"] or None
    limits = parse(
        AutonomyLimits,
        {name: options[name] for name in AutonomyLimits.model_fields if options[name] is not None},
    )
    sources = _sources(
        {kind: options[kind] for kind in _QUEUED} | {"world": options["world_candidate"]}, options
    )
    if limits.max_cost_usd is not None:
        check_prices(sources.models)
    state = RepairProcess(
        task, process_id or "process.autonomous", sources, limits, makes_packages=bool(output)
    )
    loop = AutonomousLoop(state, limits, options["brief"], options["world"])
    ledger = _opened(output, ledger)
    try:
        result = loop.run()
    finally:
        _save(state, output, ledger)
    last = _located(result["last_result"], state, output, ledger)
    result |= {"last_result": last, "ledger_path": last["ledger_path"]}
    return CommandAnswer(result, _in_words(result, last, loop.last.wait))


def _sources(queued: dict[str, list[Document]], options: Document) -> "ArtefactSources":
    from workers.repair.models.calls import ask_in_turn
    from workers.repair.process.sources import ArtefactSources

    return ArtefactSources(
        ask_in_turn,
        {kind: deque(documents) for kind, documents in queued.items()},
        {
            stage: kit.endpoints_from(options[f"{stage}_model"], options[f"{stage}_models_config"])
            for stage in STAGES
        },
    )


def _opened(output: Path | None, ledger: Path | None) -> Path | None:
    """The ledger's path. A place that cannot be written fails here, before any model is paid."""
    from workers.repair.process.files import LEDGER, append_to_ledger

    if output:
        check_output_folder(output)
    if ledger and not (output and ledger.resolve().is_relative_to(output.resolve())):
        append_to_ledger(ledger, [])
    return ledger or (output and output / LEDGER)


def _save(state: "RepairProcess", output: Path | None, ledger: Path | None) -> None:
    from workers.repair.process.files import append_to_ledger, save_process, stamped

    if output and ledger:
        save_process(state, output, ledger)
    elif ledger:
        append_to_ledger(ledger, map(stamped, state.ledger))
    summaries = [entry["summary"] for entry in state.ledger]
    warn([error for summary in summaries for error in summary.get("errors", [])])
    kit.warn_of_claim(next((summary for summary in summaries if summary.get("approval")), {}))


def _located(result: Document, state: "RepairProcess", output: Path | None, ledger: Path | None) -> Document:
    """A pass's result, with the places where its files went."""
    places: Document = {"ledger_path": ledger and str(ledger)}
    if output and "world" in result:
        folder, package = next(reversed(state.packages.items()))
        places["harbor_task_package"] = package.summary(output / folder)
    return result | places


def _in_words(result: Document, last: Document, wait: "Wait | None") -> str:
    from workers.repair.documents import section

    facts = {
        "scores": ", ".join(map(str, result.get("score_history", []))),
        "selected world": result.get("selected_world_id"),
        "cost": result.get("total_cost_usd") and format_usd(result["total_cost_usd"]),
        "logic": section(last, "logic_evaluation").get("overall_status"),
        "plan": section(last, "operation_run").get("status"),
        "errors": "; ".join(
            section(last, "governance").get("errors")
            or section(last, "operation_run.execution").get("errors", [])
        ),
        "ledger": last["ledger_path"],
    }
    if wait and wait.subject:
        facts["next"] = f"a person must decide on {wait.message}"
    elif wait:
        flags = [
            "--world-candidate" if "next_world" in slot else _flag(kind) for kind, slot in wait.slots.items()
        ]
        facts["next"] = f"it {wait.message}. Run it again, adding {' and '.join(flags)}"
    lines = (f"  {name}: {value}" for name, value in facts.items() if value)
    return "\n".join([f"{result['process_id']}  {result['status']}", *lines])
