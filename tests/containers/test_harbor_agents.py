"""Agents at work in a task's container, and what an evaluation makes of it."""

import json
import socket

import pytest

from tests.agents.clis import cli  # noqa: F401
from tests.agents.conftest import adapter  # noqa: F401
from tests.containers.rule_tasks import JSON, TXT, each_of, one_if, task
from tests.support.model_server import CALL_USD, Call, ModelServer, Status

WRITES_A_FILE = task(
    instruction="Write 42 to answer.txt.",
    docker="WORKDIR /app",
    toml='[metadata]\ncategory = "files"',
    test="echo checking; " + one_if("grep -q 42 /app/answer.txt"),
)


def obeying_agent(harbor):
    """Each task's instruction is the body of a Python function, which it runs."""
    harbor.project.write(
        "mine.py",
        """
        import os, subprocess, textwrap, time
        from workers.pipelines import RunOutput

        def run(task, adapter, container):
            names = globals() | locals()
            exec("def obey():\\n" + textwrap.indent(textwrap.dedent(task["instruction"]), " "), names)
            return RunOutput(names["obey"]() or "", cost_usd=0)
        """,
    )
    return {"name": "mine.py:run", "concurrency": 4}


def rows_by_id(harbor, *arguments, code=None):
    harbor.run("eval", "run.yaml", *arguments, code=code)
    return {row["id"]: row for row in harbor.rows()}


def kept(harbor, tmp_path):
    return harbor.board.run("last").save_artifact("eval/one/1/act", "container", tmp_path / "kept")


def test_react_has_a_shell_and_its_providers_outage_is_not_scored(harbor, tmp_path):
    script = [
        [
            Call("shell", {"command": "yes", "timeout_s": 0.5}),
            Call("shell", {"command": "seq 99999; ls /tests"}),
        ],
        Call("shell", {"command": "echo 42 > answer.txt; sleep 200 &"}),
        "Done.",
    ]
    tasks = {"one": WRITES_A_FILE, "outage": WRITES_A_FILE | {"instruction.md": "Fail."}}
    with ModelServer(
        lambda request: Status(503) if request.prompt == "Fail." else script[request.turn]
    ) as server:
        agent = {"name": "react", "params": {"model": server.model(max_retries=0)}}
        harbor.write(tasks, agent, eval={"retries": 0})
        rows = rows_by_id(harbor)
    assert (rows["outage"]["status"], rows["outage"]["judge"]["score"]) == ("unscored", None)
    row = rows["one"]
    *_, last = (each for each in server.requests if each.prompt == "Write 42 to answer.txt.")
    endless, long, _ = map(json.loads, last.tool_results)
    assert endless["stopped_after_s"] == 0.5
    assert long["stdout"].endswith("99999\n") and "No such file" in long["stderr"] and long["exit_code"] == 1
    assert (row["judge"]["score"], row["judge"]["feedback"], row["cost_usd"]) == (
        1,
        "checking",
        pytest.approx(3 * CALL_USD),
    )
    assert row["judge"]["extra"] == {"rewards": {"reward": 1}, "metadata": {"category": "files"}}
    assert (kept(harbor, tmp_path) / "logs/verifier/test-stdout.txt").read_text() == "checking\n"
    assert "cannot be judged again" in harbor.run("rejudge", "last", code=None).stderr


def test_a_cli_that_cannot_run_in_the_image_is_not_scored(harbor):
    harbor.project.write("claude", "#!/no/such/loader").chmod(0o755)
    with ModelServer() as server:
        params = {"model": server.model(), "command": str(harbor.project.folder / "claude")}
        harbor.write(
            {"one": WRITES_A_FILE}, {"name": "claude-code", "params": params}, container={"network": "host"}
        )
        row = rows_by_id(harbor)["one"]
    assert row["status"] == "unscored" and "does not run in this image" in row["error"]


def test_a_cli_runs_inside_with_the_adapter(cli, harbor, podman, monkeypatch):  # noqa: F811
    for name, value in podman.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("UNNAMED", "private")
    harbor.project.write("notes.md", "A fathom is six feet.")
    files = task(
        instruction="Write 42 to answer.txt.",
        docker="WORKDIR /app\nRUN chmod 777 /app",
        toml='[agent]\nuser = "worker"' if cli.name == "codex" else "",
        test=each_of(solved="grep 42 answer.txt", tidy='[ "$(ls -A)" = answer.txt ]'),
    )
    with ModelServer([cli.shell("echo 42 > answer.txt; echo seen=$UNNAMED."), "Done."]) as server:
        agent = {"name": cli.name, "params": {"model": server.model(api_key_env="LAB_KEY")}}
        harbor.write({"one": files}, agent)
        assert "container.network: host" in " ".join(harbor.run("eval", "run.yaml", code=2).stderr.split())
        row = rows_by_id(harbor, "container.network=host", "--adapter", "notes.md")["one"]
    assert (row["judge"]["score"], row["output"], row["cost_usd"]) == (
        2,
        "Done.",
        pytest.approx(2 * CALL_USD),
    ), row
    last = server.requests[-1]
    assert "seen=." in last.tool_results[0] and "A fathom is six feet." in json.dumps(last.body)


def test_what_a_users_agent_and_its_task_are_given(harbor, monkeypatch, tmp_path):
    for name in ("LISTED_KEY", "UNLISTED"):
        monkeypatch.setenv(name, f"value-of-{name}-0123456789")
    private = tmp_path / "private.txt"
    private.write_text("1")
    copies_files = f"""
        open("mine.txt", "w").write("42")
        container.upload("mine.txt", "/app/new/mine.txt")
        result = container.run("cat new/mine.txt - > answer.txt; echo $A >&2; exit 7", stdin="!", env=dict(A="b"))
        container.download("/app/answer.txt", "back.txt")
        container.run("touch skipped.tmp; cd /logs/agent; touch mine; ln -s {private} link; mkfifo pipe")
        return [result.returncode, result.stderr, open("back.txt").read()]
    """
    counts_interfaces = f"ls /sys/class/net | wc -l > {TXT}"
    tasks = {
        "one": task(
            instruction=copies_files,
            docker="WORKDIR /app",
            toml='artifacts = [{source = "/app", exclude = ["*.tmp"]}, "/absent"]',
            test=counts_interfaces,
        ),
        "closed": task(
            instruction="pass",
            toml="""
                [environment]
                network_mode = "no-network"
                env.A = "${UNLISTED:-default}"
                [verifier]
                env.B = "${LISTED_KEY}"
            """,
            test='echo "$A ${B:9:10} $B $UNLISTED."; ' + counts_interfaces,
        ),
    }
    harbor.write(tasks, obeying_agent(harbor), container={"env": ["LISTED_KEY"], "network": "host"})
    rows = rows_by_id(harbor, code=0)

    assert rows["one"]["output"] == [7, "b\n", "42!"]
    folder = kept(harbor, tmp_path)
    assert sorted(each.name for each in (folder / "artifacts/app").iterdir()) == ["answer.txt", "new"]
    assert [each.name for each in (folder / "logs/agent").iterdir()] == ["mine"]

    interfaces = {name: row["judge"]["score"] for name, row in rows.items()}
    assert interfaces == {"closed": 1, "one": len(socket.if_nameindex())}

    variables = rows["closed"]["judge"]["feedback"]
    assert (
        variables.startswith("default LISTED_KEY ") and variables.endswith(" .") and "0123" not in variables
    )


def test_how_a_trial_ends_whatever_the_agent_does(harbor, tmp_path):
    private, stopped = tmp_path / "private.txt", tmp_path / "stopped"
    private.write_text("1")
    solves = "container.run('echo 42 > /answer')"
    stops_once = f"""
        if not os.path.exists("{stopped}"):
            subprocess.run(["podman", "stop", container.name])
            open("{stopped}", "w")
        {solves}
    """
    moves_the_folder = (
        f"mv /logs/verifier /mine; ln -s /mine /logs/verifier; echo '{{\"reward\": 1}}' > {JSON}"
    )
    checks = one_if("grep -q 42 /answer")
    tasks = {
        "slow": task(instruction=f"{solves}; time.sleep(200)", test=checks, toml="[agent]\ntimeout_sec = 8"),
        "crashes-late": task(instruction=f"{solves}; raise KeyError('oops')", test=checks),
        "crashes-early": task(instruction="raise KeyError('oops')", test=checks),
        "stopped-from-outside": task(instruction=stops_once, test=checks),
        "huge-logs-and-a-folder-as-reward": task(
            instruction=f"container.run('truncate -s 1G /logs/agent/huge; mkdir {JSON}')",
            test=f"yes | head -c 9000000; {checks}",
        ),
        "moved-folder": task(instruction=f"container.run({moves_the_folder!r})", test=checks),
        "linked-reward": task(instruction="pass", test=f"ln -s {private} {TXT}"),
        "no-shell": task(instruction="container.run('rm /bin/sh')", test=checks),
    }
    harbor.write(tasks, obeying_agent(harbor))
    rows = rows_by_id(harbor, code=1)
    endings = {
        name: (row["status"], row["judge"]["score"], row["judge"]["extra"].get("agent_error"))
        for name, row in rows.items()
    }
    assert endings == {
        "slow": ("ok", 1, "it was stopped after 8 s"),
        "crashes-late": ("ok", 1, "KeyError: 'oops'"),
        "crashes-early": ("error", 0, None),
        "stopped-from-outside": ("ok", 1, None),
        "huge-logs-and-a-folder-as-reward": ("ok", 0, None),
        "moved-folder": ("ok", 0, None),
        "linked-reward": ("judge_error", None, None),
        "no-shell": ("error", 0, None),
    }
    assert [name for name, row in rows.items() if row["stopped_by"] == "timeout"] == ["slow"]
    assert rows["crashes-early"]["error"] == "KeyError: 'oops'" and stopped.exists()
    assert max(len(row["judge"]["feedback"]) for row in rows.values()) <= 4000


def test_repeats_and_comparisons(harbor):
    solved = task(solve="touch /solved", test=one_if("[ -e /solved ]"))
    harbor.write({"one": solved})
    first = harbor.evaluate("agent.name=nop")
    second = harbor.evaluate("--repeats", 2)
    assert (first["mean_score"], second["mean_score"], second["runs"]) == (0, 1, 2)
    assert harbor.json("compare", first["run_id"], second["run_id"])["tasks"] == 1
    harbor.project.write("tasks/one/tests/test.sh", f"echo 1 > {TXT}")
    assert "files" in harbor.run("eval", "run.yaml", "--baseline", first["run_id"], code=2).stderr


def test_a_refinement_learns_from_the_verifiers_output(harbor):
    obeys_the_adapter = "container.run(adapter.read_text())"
    harbor.project.write("prompt.md", "true")
    harbor.project.write(
        "propose.py", "def propose(request):\n    yield {'prompt': request.trials[0]['feedback']}"
    )
    verifier = "echo touch /solved; " + one_if("[ -e /solved ]")
    names = {"train": ["a"], "test": ["b", "c"]}
    for split, ids in names.items():
        harbor.project.write(f"{split}.txt", "\n".join(ids))
    # The tasks have one instruction, and differ only in their files.
    tasks = {name: task(instruction=obeys_the_adapter, test=f"{verifier} # {name}") for name in "abc"}
    data = {"harbor": "tasks", "train": "train.txt", "test": "test.txt"}
    refine = {"adapter": "prompt.md", "proposer": {"function": "propose.py:propose"}, "confirm_repeats": 1}
    harbor.write(tasks, obeying_agent(harbor), data=data, refine=refine)
    refined = harbor.json("refine", "run.yaml", "--max-rounds", 1)
    assert [each["score"] for each in refined["candidates"]] == [0, 1]
    assert refined["forecast"]["distinct_held_out_tasks"] == 2


def test_code_that_a_model_may_have_proposed_does_not_run_on_the_node(harbor, adapter, tmp_path):  # noqa: F811
    (adapter / "old_units.py").write_text(f"open('{tmp_path}/ran', 'w')\ndef old_unit(unit): pass")
    harbor.project.write("train.txt", "a")
    harbor.project.write("test.txt", "b\nc")
    data = {"harbor": "tasks", "train": "train.txt", "test": "test.txt"}
    with ModelServer() as server:
        agent = {"name": "react", "params": {"model": server.model()}}
        refine = {"adapter": str(adapter), "proposer": {"model": server.model()}}
        harbor.write({name: task(test=f"# {name}") for name in "abc"}, agent, data=data, refine=refine)
        refused = harbor.run("refine", "run.yaml", "--max-rounds", 1, code=1)
    assert "container.adapter_code" in refused.stdout + refused.stderr
    assert not (tmp_path / "ran").exists() and not server.requests


def test_a_budget_stops_the_trials(harbor):
    with ModelServer([Call("shell", {"command": "true"})]) as server:
        harbor.write({"one": WRITES_A_FILE}, {"name": "react", "params": {"model": server.model()}})
        harbor.run("eval", "run.yaml", "--budget-usd", 1.5 * CALL_USD, code=3)
    assert len(server.requests) == 2
