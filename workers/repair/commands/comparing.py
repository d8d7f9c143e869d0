"""compare, recipe and example."""

import shlex
from pathlib import Path

import click

from dispatch import BadInput, output_folder
from dispatch.commands import Number
from workers.repair.commands import kit
from workers.repair.commands.kit import CommandAnswer, Document
from workers.repair.names import LEAST_GAIN


def _words(ctx: click.Context, option: click.Parameter, prefix: str) -> list[str]:
    try:
        return shlex.split(prefix) or ["dispatch"]
    except ValueError as error:
        raise BadInput(f"--command-prefix: {error}") from None


_prefix_option = click.option(
    "--command-prefix",
    "prefix",
    default="dispatch",
    show_default=True,
    metavar="COMMAND",
    callback=_words,
    help='How the scripts call Dispatch, such as "uv run dispatch".',
)


@kit.subcommand("compare")
@kit.brief_option
@kit.artefact_option("--baseline-world", "world", "The world of the baseline's run.", required=True)
@kit.artefact_option("--baseline-run", "task_run", "The baseline's evidence or summary.json.", required=True)
@kit.artefact_option("--candidate-world", "world", "The world of the candidate's run.", required=True)
@kit.artefact_option(
    "--candidate-run", "task_run", "The candidate's evidence or summary.json.", required=True
)
@kit.output_option()
@click.option(
    "--improvement-threshold",
    type=Number(0, 1),
    metavar="N",
    default=LEAST_GAIN,
    show_default=True,
    help="A score must move by more than this to count.",
)
def compare(
    brief: Document,
    baseline_world: Document,
    baseline_run: Document,
    candidate_world: Document,
    candidate_run: Document,
    output: Path,
    improvement_threshold: float,
) -> CommandAnswer:
    """Score a candidate's run against a baseline's.

    \b
    Example:
      dispatch meta-harness compare --brief brief.json --output comparison \\
        --baseline-world baseline-world.json --baseline-run baseline-run.json \\
        --candidate-world candidate-world.json --candidate-run candidate-run.json
    """
    from workers.repair.process.files import replace_folder
    from workers.repair.rules import comparison
    from workers.repair.rules.scoring import RunInWorld

    baseline, candidate = RunInWorld(baseline_world, baseline_run), RunInWorld(candidate_world, candidate_run)
    result = comparison.compare(brief, baseline, candidate, improvement_threshold)
    replace_folder(output, comparison.report_files(result))
    return CommandAnswer(result, comparison.as_markdown(result))


@kit.subcommand("recipe")
@kit.task_options
@kit.output_option()
@kit.path_option("--baseline-world", help="The baseline's world.")
@kit.path_option("--baseline-run", help="The baseline's run.")
@kit.path_option("--candidate-world", help="The candidate's world.")
@kit.path_option("--candidate-run", help="The candidate's run.")
@kit.path_option("--baseline-experiment", help="The eval config that runs the baseline.")
@kit.path_option("--candidate-experiment", help="The eval config that runs the candidate.")
@kit.path_option("--models-config", help="Models for the brief and the world.")
@kit.path_option("--reviewer-models-config", help="Models for the review.")
@kit.path_option("--operation-models-config", help="Models for the plan.")
@_prefix_option
def recipe(
    task_text: str | None,
    task_file: Path | None,
    process_id: str | None,
    output: Path,
    prefix: list[str],
    **given: Path | None,
) -> CommandAnswer:
    """Write the steps and scripts of a comparison.

    \b
    Example:
      dispatch meta-harness recipe --task-text "Does the new prompt help?" --output recipe
    """
    from workers.repair.process.files import replace_folder
    from workers.repair.recipe import make_recipe

    result, files = make_recipe(output, kit.task_from(task_text, task_file), process_id, given, prefix)
    replace_folder(output, files)
    return CommandAnswer(result, f"Wrote the recipe. Its steps are in {output / 'README.md'}")


@kit.subcommand("example")
@kit.output_option()
@_prefix_option
def example(output: Path, prefix: list[str]) -> CommandAnswer:
    """Write a whole recipe, and run its comparison.

    \b
    Example:
      dispatch meta-harness example --output example
    """
    from workers.repair.documents import as_json
    from workers.repair.process.files import replace_folder, write_files
    from workers.repair.recipe import example_inputs, make_recipe
    from workers.repair.rules import comparison
    from workers.repair.rules.scoring import RunInWorld

    inputs = example_inputs()
    brief = inputs["brief.json"]
    sides = (
        RunInWorld(inputs[f"{side}-world.json"], inputs[f"{side}-run.json"])
        for side in ("baseline", "candidate")
    )
    compared = comparison.compare(brief, next(sides), next(sides))
    result, files = make_recipe(output, brief["objective"], "example.meta-harness", {}, prefix)
    files |= {name: as_json(document) for name, document in inputs.items()}
    with output_folder(output):
        write_files(output, files)
        # A folder of ours in its own right, which run_recipe.sh replaces.
        replace_folder(output / "comparison", comparison.report_files(compared))
    text = f"{comparison.as_markdown(compared)}\nChange the files in {output}, and run {output / 'run_recipe.sh'}"
    return CommandAnswer(result | {"status": "complete", "comparison": compared}, text)
