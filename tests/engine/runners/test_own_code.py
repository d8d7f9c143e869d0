"""Users' code on other machines: snapshots, variables, interpreters and mounts."""

import subprocess
import sys

from dispatch.settings import Settings
from tests.support.waiting import until

KEY = "correct-horse-battery-staple"


def test_a_run_keeps_the_code_it_was_submitted_with_until_it_is_refreshed(project, any_board, work):
    project.write("helper.py", "VALUE = 0")
    run = work.finish(any_board, {"code": "import helper; output = 1 / helper.VALUE"})
    project.write("helper.py", "VALUE = 4")
    run.retry()
    assert ("--refresh" in run.warnings[0], run.wait(60).status) == (True, "failed")
    run.retry(refresh=True)
    run.wait(60)
    assert run.output("s0") == 0.25


def test_a_snapshot_leaves_out_what_is_private_or_ignored(project, board, work):
    for name in (".env", ".gitignore", "big.log", ".venv/pyvenv.cfg", "data/rows.txt"):
        project.write(name, "*.log" if name == ".gitignore" else "")
    stage = {
        "code": "output = sorted(str(each) for each in Path().rglob('*.*') if each.is_file() and each.suffix != '.pyc')"
    }
    assert set(work.finish(board, stage).output("s0")) - {".gitignore"} == {"data/rows.txt", "steps.py"}
    assert [
        path.rpartition("/")[2] for path in board.check(*work.files(stage)).left_out if "pycache" not in path
    ] == [".dispatch", ".env", ".venv", "big.log"]


def test_a_node_needs_none_of_the_submitters_files(served, work):
    run = work.submit(served.board(), {"role": "item", "for_each": [1]})
    work.steps.unlink()
    served.node()
    run.wait(60)
    assert run.output("s0") == [1]


def test_a_node_that_lacks_a_variable_takes_no_card_and_poll_says_why(served, work):
    served.node()
    run = work.submit(
        served.board(), {"code": "output = len(os.environ['SEARCH_KEY'])"}, evaluate={"env": ["SEARCH_KEY"]}
    )
    until(lambda: "SEARCH_KEY is not set" in run.card("s0").why)
    served.node(env={"SEARCH_KEY": KEY})
    run.wait(60)
    assert (run.output("s0"), run.card("s0").attempt) == (len(KEY), 1)


def test_a_node_maps_a_mount_to_its_own_path(served, work, tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "big.txt").write_text("data")
    served.node()
    run = work.submit(
        served.board(),
        {"code": "output = Path('docs/big.txt').read_text()"},
        evaluate={"mounts": {"docs": str(tmp_path / "there")}},
    )
    until(lambda: "--mount docs=PATH" in run.card("s0").why)
    served.node("--mount", f"docs={tmp_path / 'here'}")
    run.wait(60)
    assert run.output("s0") == "data"


def test_a_role_runs_in_its_own_interpreter_which_need_not_have_dispatch(project, board, work):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "own"], check=True)
    (next(project.folder.glob("own/lib/*/site-packages")) / "only_here.py").write_text("")
    run = work.finish(
        board,
        {"code": "import only_here; card.checkpoint(1); output = sys.prefix"},
        evaluate={"python": "own/bin/python"},
    )
    assert run.output("s0") == str(project.folder / "own")


def test_a_new_key_takes_effect_at_once_and_never_reaches_the_store_or_a_log(project, work):
    code = """
key = os.environ["SEARCH"]
print(key); card.checkpoint(key); card.attach("key.txt", key.encode()); card.records("n").put("k", key)
if card.item: raise ValueError(key)
output = [key, len(key)]
"""
    files = work.arguments({"code": code, "for_each": [0, 1]}, evaluate={"env": ["SEARCH"]})
    project.write(".env", f"SEARCH={KEY}")
    project.run("up", env={"SEARCH": KEY})
    for source, key in [(".env", f"{KEY}-2"), ("exported", f"{KEY}-33")]:
        if source == ".env":
            project.write(".env", f"SEARCH={key}")
        else:
            project.env["SEARCH"] = key
        printed = project.run("submit", *files, "--goal", f"use {key}", "--wait", code=1)
        assert project.board().run("last").output("s0/0") == ["[REDACTED]", len(key)]
        assert KEY not in printed.stdout + printed.stderr
    project.run("export", "last", "--output", "out")
    stored = [
        file
        for folder in (project.home, project.folder / "out")
        for file in folder.rglob("*")
        if file.is_file()
    ]
    assert [file for file in stored if KEY.encode() in file.read_bytes()] == []


def test_a_mount_in_the_settings_starts_at_the_project(project):
    project.write("dispatch.toml", "[mounts]\ndocs = 'data/docs'")
    assert Settings.load().mounts == {"docs": project.folder / "data/docs"}
