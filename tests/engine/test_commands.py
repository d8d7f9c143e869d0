"""The command as a whole: help, exit codes, terminals and plug-ins."""

import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from dispatch.cli.examples import FIRST_COMMANDS
from dispatch.files import data_folder
from tests.support.servers import free_port


def modules_imported_by(project, *arguments):
    lines = project.run(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    names = [line.rpartition("|")[2].strip().split(".") for line in lines]
    # What `import_module` is asked for is not listed, but the modules within it are.
    return {".".join(parts[: depth + 1]) for parts in names for depth in range(len(parts))}


def test_help_imports_nothing_heavy(project):
    packages = modules_imported_by(project, "--help")
    assert "click" in packages
    assert not packages & {
        "celery",
        "sqlalchemy",
        "numpy",
        "openai",
        "anthropic",
        "fastapi",
        "pydantic",
        "rich",
    }


def test_poll_imports_nothing_heavy(project, work):
    heavy = {
        "celery",
        "kombu",
        "pydantic",
        "cryptography",
        "ruamel.yaml",
        "jinja2",
        "httpx",
        "numpy",
        "alembic",
    }
    heavy |= {"sqlalchemy.orm", "sqlalchemy.dialects.postgresql", "dispatch.compiler.compilation"}
    project.run("submit", *work.arguments({"role": "held"}))
    work.started()
    while_running = modules_imported_by(project, "poll", "last")
    work.release()
    project.run("poll", "last", "--wait")
    as_json = modules_imported_by(project, "poll", "last", "--json")
    assert "sqlalchemy" in while_running & as_json
    assert not while_running & heavy
    assert not as_json & {*heavy, "rich"}


def test_the_shell_completes_commands_and_flags(project):
    def complete(line):
        asking = {
            "_DISPATCH_COMPLETE": "bash_complete",
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
        }
        return project.run(env=asking).stdout.split()

    assert (complete("dispatch sub"), complete("dispatch retry --ref")) == (
        ["plain,submit"],
        ["plain,--refresh"],
    )


def test_exit_codes(project, work):
    project.run("poll", "last", code=2)
    assert 'Did you mean "submit"' in project.run("sumbit", code=2).stderr
    project.run("submit", *work.arguments({"code": "1 / 0"}), "--wait", code=1)
    assert "ZeroDivisionError" in project.run("logs", "last", "s0").stdout
    unreachable = f"postgresql://someone:hunter2-hunter2@127.0.0.1:{free_port()}/none"
    for command in ("runs", "doctor"):
        done = project.run(command, "--store-url", unreachable, code=4)
        assert "hunter2" not in done.stdout + done.stderr


def test_last_is_refused_for_a_persons_move_when_several_runs_wait(project, board, work):
    runs = [work.finish(board, {"id": "gate", "type": "human_gate"}) for _ in range(2)]
    refusal = project.run("approve", "last", "gate", code=2).stderr
    assert all(run.id in refusal for run in runs)
    assert "`reject` refuses it" in project.run("poll", runs[0].id).stdout


def test_ctrl_c_leaves_the_run_going(project, work):
    # A shell's background job ignores Ctrl-C, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    waiting = project.start(
        "submit", *work.arguments({"role": "held"}), "--wait", stderr=subprocess.PIPE, text=True
    )
    assert any("running" in line for line in waiting.stderr)
    waiting.send_signal(signal.SIGINT)
    assert "dispatch cancel run_" in waiting.communicate()[1]
    work.release()
    assert (project.json("poll", "last", "--wait")["status"], len(work.marks("start"))) == ("completed", 1)


def test_a_terminal_gets_a_kanban_board_that_a_cards_text_cannot_control(project, work):
    ours, theirs = pty.openpty()
    files = work.arguments({"code": r"output = '\x1b]0;retitled\x07'"})
    process = project.start("submit", *files, "--wait", stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    drawn = b""
    with suppress(OSError):
        while more := os.read(ours, 65536):
            drawn += more
    os.close(ours)
    assert (process.wait(), b"To do" in drawn, b"retitled" in drawn, b"\x1b]0;" in drawn) == (
        0,
        True,
        True,
        False,
    )


def test_init_writes_a_project_that_runs_and_overwrites_nothing(project):
    project.run("init")
    assert project.json("submit", "workflow.yaml", "--map", "runtime-map.yaml", "--wait", code=3)[
        "needs_person"
    ] == ["review"]
    project.write("steps.py", "mine")
    assert "steps.py" in project.run("init", code=2).stderr
    assert (project.folder / "steps.py").read_text() == "mine"


def test_init_offers_every_example_and_copies_it_whole(project):
    assert set(FIRST_COMMANDS) == {each.name for each in data_folder("examples").iterdir() if each.is_dir()}
    written = project.json("init", "mine", "--example", "harbor")
    assert written["next"][0] == "cd mine"
    assert (project.folder / "mine/tasks/two-parts/environment/Dockerfile").is_file()
    assert 'Did you mean "kernels"?' in project.run("init", "--example", "kernel", code=2).stderr


@pytest.mark.parametrize(("name", "status"), [("dry-run", "planned"), ("mock", "completed")])
def test_the_ready_maps_serve_the_ready_roles(board, name, status):
    stages = [
        {"id": role, "role": role} for role in ("researcher", "librarian", "writer", "developer", "person")
    ]
    assert board.submit({"stages": stages}, name, goal="Look into it").wait(60).status == status


def test_doctor_finds_nothing_broken_here_and_notices_a_dead_broker(project):
    assert project.json("doctor")["ok"]
    checks = project.json("doctor", "--broker-url", f"redis://127.0.0.1:{free_port()}", code=1)["checks"]
    assert [check["name"] for check in checks if check["status"] == "broken"] == ["broker"]


def test_plugins_are_listed_unimported_and_a_doubled_name_fails_only_when_selected(project):
    for name in ("one", "two"):
        project.write(
            f"site/{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        )
        project.write(
            f"site/{name}-1.dist-info/entry_points.txt",
            "[dispatch.workers]\ntwice = bomb:Worker\nmanual = bomb:Worker\n",
        )
    project.write("site/bomb.py", "import os; os._exit(9)")
    project.env["PYTHONPATH"] = str(project.folder / "site")
    listed = {(each["name"], each["distribution"]): each["status"] for each in project.json("extensions")}
    assert (listed["twice", "one"], listed["manual", "one"], listed["manual", "dispatch-fleet"]) == (
        "conflict",
        "shadowed",
        "active",
    )
    project.write("flow.json", {"stages": [{"id": "a", "role": "r"}]})
    project.run(
        "check", "flow.json", "--map", project.write("map.json", {"roles": {"r": {"adapter": "manual"}}})
    )
    refusal = project.run(
        "check",
        "flow.json",
        "--map",
        project.write("map.json", {"roles": {"r": {"adapter": "twice"}}}),
        code=2,
    )
    assert "registered twice, by one and two" in refusal.stderr
