"""What holds for every command, ours and the workers' alike. Nothing here starts a node."""

import json
from collections import defaultdict
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from dispatch import Board
from dispatch.cli import cli
from dispatch.cli.definition import option_rows
from dispatch.cli.reference import reference
from tests.support.commands import every_command

COMMANDS = every_command()
GROUPS = [words for words, command in COMMANDS.items() if isinstance(command, click.Group)]
# The meta-harness has aec-bench's flags, which differ from one of its commands to the next.
OWN = {words: command for words, command in COMMANDS.items() if not words.startswith("meta-harness ")}
# What these mean depends on what the command works on.
FLAGS_WITH_SEVERAL_MEANINGS = {
    *("--adapter", "--baseline", "--candidate", "--check", "--config", "--data", "--limit", "--move"),
    *("--output", "--report", "--seed", "--split", "--stage", "--workflow"),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISPATCH_HOME", str(tmp_path / ".dispatch"))
    return lambda line: CliRunner().invoke(cli, line.split(), catch_exceptions=False)


def flags_of(command):
    return {flag for option in command.params for flag in option.opts}


def refusal_code(run, line):
    """Checks that the refusal has the one form, with and without --json."""
    plain, as_json = run(line), run(f"{line} --json")
    assert (plain.exit_code, as_json.exit_code, plain.stdout) == (2, 2, ""), line
    error = json.loads(as_json.stdout)["error"]
    assert plain.stderr.startswith(f"error: {error['problems'][0]}\n"), line
    return error["code"]


def test_the_manuals_page_is_current():
    page = Path(__file__).parents[2] / "docs/reference/commands.md"
    assert page.read_text() == reference(), "run: make reference"


def test_every_command_takes_json_explains_its_flags_and_shows_an_example():
    for words, command in COMMANDS.items():
        assert f"dispatch {words}".strip() in command.help.partition("Example:")[2], words
        assert {"--json", "--home", "--store-url"} <= flags_of(command), words
        for option in command.params:
            assert isinstance(option, click.Argument) or option.hidden or option.help, (words, option.name)


def test_a_flag_is_written_and_explained_alike_wherever_it_is_taken():
    explanations = defaultdict(set)
    for command in OWN.values():
        for spelling, meaning in option_rows(command.params, click.Context(command)):
            explanations[spelling.split()[0].rstrip(",")].add((spelling.split()[-1], meaning))
    assert {flag for flag, found in explanations.items() if len(found) > 1} == FLAGS_WITH_SEVERAL_MEANINGS


def test_a_plug_ins_help_has_each_kind_of_option_that_click_has():
    options = [
        click.Option(["--colour/--no-colour"], default=True, show_default=True),
        click.Option(["-v"], count=True),
        click.Option(["--jobs"], type=int, show_default="one per core"),
        click.Option(["--seed"], type=int, show_default=True),
    ]
    assert option_rows(options, click.Context(cli)) == [
        ("--colour / --no-colour", "Default: colour."),
        ("-v", ""),
        ("--jobs INTEGER", "Default: (one per core)."),
        ("--seed INTEGER", ""),
    ]


def test_every_command_that_can_wait_for_a_run_takes_a_timeout():
    for words, command in COMMANDS.items():
        flags = flags_of(command)
        assert ("--timeout" in flags) == bool(flags & {"--wait", "--key"}), words


def test_each_group_lists_all_its_commands_with_whole_summaries(run):
    for words in GROUPS:
        listed = " ".join(run(f"{words} --help").stdout.split())
        for name, command in every_command(COMMANDS[words]).items():
            if len(name.split()) == 1:
                first_sentence = command.help.partition("\n")[0].partition(". ")[0]
                assert f" {name} {first_sentence}" in listed, (words, name)


def test_a_mistyped_command_line_is_refused_like_any_bad_input(run):
    for words in COMMANDS:
        assert refusal_code(run, f"{words} --nonsense") == "BAD_INPUT"
    for words in GROUPS:
        assert refusal_code(run, f"{words} nonsense") == "BAD_INPUT"
    assert run("submit").stderr == "error: missing argument 'WORKFLOW'.\nSee: dispatch submit --help\n"
    assert "should be a number" in run("submit flow.yaml --budget-usd nan").stderr


def test_a_missing_run_is_not_found(run):
    more = {"rerun": "--from a", "export": "--output out", "complete": "--evidence a.json"}
    lines = ["eval --collect gone", "refine --collect gone", "compare gone gone", "kernels archive gone"]
    for words, command in COMMANDS.items():
        names = [each.name for each in command.params if isinstance(each, click.Argument)]
        if "run" in names:
            lines.append(f"{words} gone {'stage' if 'stage' in names else ''} {more.get(words, '')}")
    for line in lines:
        assert refusal_code(run, line) == "NOT_FOUND", line


@pytest.mark.parametrize("words", ["runs", "inbox", "workflows", "schedule list", "token list"])
def test_an_empty_list_is_a_sentence(run, words):
    assert run(words).stdout.startswith("No") and run(words).stdout.endswith(".\n")
    assert json.loads(run(f"{words} --json").stdout) == []


def test_ctrl_c_is_not_taken_for_a_failed_run(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(Board, "runs", interrupt)
    assert run("runs").exit_code == 130


def test_workflows_shows_descriptions_and_choices(run):
    tone = {"enum": ["plain", "formal"], "default": "plain", "description": "How it reads"}
    stages = [{"id": "a", "role": "person", "inputs": {"tone": "parameters.tone"}}]
    flow = {
        "description": "Answers a ticket",
        "parameters": {"tone": {"type": "string"} | tone},
        "stages": stages,
    }
    Path("flow.json").write_text(json.dumps(flow))
    assert run("register reply flow.json --map mock").exit_code == 0
    assert run("workflows").stdout.splitlines()[1:] == [
        "  Answers a ticket",
        '  --param tone  (one of "plain", "formal"; default "plain")  How it reads',
    ]
