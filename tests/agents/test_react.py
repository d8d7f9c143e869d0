import json
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from dispatch import BadInput, Context, Interrupted, digest
from tests.support.model_server import CALL_USD, Call, ModelServer, Status, Stop
from tests.support.waiting import until
from workers.llm import AssistantReply, RequestedTool, bound_to

TASK = {"id": "sea/1", "question": "How long is a fathom?", "depth": 2.5, "tags": ["a"]}
TOOLS = """
    from workers.pipelines import tool

    @tool("Repeats a word.", {"type": "object", "properties": {"word": {"type": "string"}}})
    def repeat(word, _task):
        return [word * 2, _task["id"]]

    @tool("Fails.", name="fail")
    async def always_fails():
        raise KeyError("depth")
"""
COUNTING = """
    from workers.pipelines import tool

    @tool("Leaves a mark.")
    def mark(file):
        with open(file, "a") as marks:
            marks.write("x")
        return "marked \\ud83d \\0"
"""


@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic"])
def test_the_model_gets_the_context_and_both_kinds_of_tool(project, adapter, make_agent, provider):
    project.write("tools.py", TOOLS)
    project.write("prompt.md", "\ufeffConvert.\r\n{context}\r\n{{question}}")
    calls = [
        Call("repeat", {"word": "é"}),
        Call("old_unit", {"unit": "fathom"}),
        Call("fail"),
        Call("repaet"),
    ]
    with ModelServer([calls, "1.8288"]) as server:
        model = server.model(provider=provider, api_key_env=None)
        agent = make_agent(
            "react", model=model, prompt="prompt.md", tools="tools.py", user="{depth:.2f} {tags}"
        )
        result = agent.run(TASK, adapter)

    sent = server.requests[-1]
    assert sent.system == f"Convert.\n{(adapter / 'ADAPTER.md').read_text().strip()}\n{{question}}"
    assert (sent.prompt, sent.tools) == ('2.50 ["a"]', ["repeat", "fail", "old_unit"])
    assert sent.tool_results[:3] == ['["éé", "sea/1"]', '{"metres": 1.8288}', "Error: KeyError: 'depth'"]
    assert 'Did you mean "repeat"?' in sent.tool_results[3]
    assert (sent.body["max_tokens"], "temperature" in sent.body) == (16384, False)
    assert (result.output, result.tokens, result.cost_usd) == ("1.8288", 220, pytest.approx(2 * CALL_USD))
    assert (result.extra, result.api_speed["model_calls"]) == ({"turns": 2, "tool_calls": 4}, 2)
    assert json.loads(result.log.read_text())["messages"] == result.messages


def test_a_task_tool_wins_a_clash_and_its_result_is_cut(project, adapter, make_agent):
    project.write(
        "tools.py",
        "from workers.pipelines import tool\nold = tool('Mine.', name='old_unit')(lambda: 'x' * 99)",
    )
    with ModelServer([Call("old_unit"), "done"]) as server:
        agent = make_agent("react", model=server.model(), tools="tools.py", tool_result_chars=4)
        result = agent.run(TASK, adapter)

    assert server.requests[-1].tools == ["old_unit"]
    assert server.requests[-1].tool_results == ['"xxx\n[Cut: these are the first 4 of 101 characters.]']
    assert result.extra["tool_results_cut"] == 1


def test_without_a_placeholder_the_context_is_appended_and_a_baseline_has_none(project, make_agent):
    with ModelServer() as server:
        agent = make_agent("react", model=server.model(), prompt="Convert.", max_tokens=9, temperature=0)
        agent.run(TASK, project.write("notes.md", "1 ell = 1.143 m\n"))
        agent.run(TASK, None)

    adapted, baseline = server.requests
    assert adapted.system.startswith("Convert.\n\n# ") and adapted.system.endswith("\n\n1 ell = 1.143 m")
    assert (baseline.system, baseline.prompt, baseline.tools) == ("Convert.", TASK["question"], [])
    assert (baseline.body["max_tokens"], baseline.body["temperature"]) == (9, 0)


@pytest.mark.parametrize(("limit", "value"), [("max_turns", 3), ("max_output_tokens", 25)])
def test_a_limit_ends_the_loop_with_no_answer_unless_a_tag_is_asked_for(adapter, make_agent, limit, value):
    def script(request):
        return ["thinking", Call("old_unit", {"unit": "ell"})] if request.tools else "<A>1</A>"

    with ModelServer(script) as server:
        plain = make_agent("react", model=server.model(), **{limit: value}).run(TASK, adapter)
        tagged = make_agent("react", model=server.model(), answer_tag="A", **{limit: value}).run(
            TASK, adapter
        )

    assert (plain.output, plain.extra) == ("", {"turns": 3, "tool_calls": 3, "stopped_by": limit})
    assert (tagged.output, tagged.extra["turns"]) == ("<A>1</A>", 4)


@pytest.mark.parametrize(("reply", "calls"), [("so <answer>2</answer>", 1), ("2", 2)])
def test_a_missing_tag_is_asked_for_once(make_agent, reply, calls):
    with ModelServer([reply]) as server:
        result = make_agent("react", model=server.model(), answer_tag="ANSWER").run(TASK, None)

    assert (result.output, len(server.requests)) == (reply, calls)


def test_the_reminder_keeps_the_tools_that_signatures_cover(adapter, make_agent):
    with ModelServer([Call("old_unit", {"unit": "ell"}), "1", "<A>1</A>"]) as server:
        model = server.model(provider="anthropic", api_key_env=None)
        make_agent("react", model=model, answer_tag="A").run(TASK, adapter)

    first, _, reminder = (request.body for request in server.requests)
    assert (reminder["tools"], reminder["tool_choice"]) == (first["tools"], {"type": "none"})


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
def test_a_call_that_was_cut_off_is_never_run(project, make_agent, reason):
    project.write("tools.py", COUNTING)
    marks = project.folder / "marks"
    with ModelServer([[Call("mark", {"file": str(marks)}), Stop(reason)]]) as server:
        result = make_agent("react", model=server.model(), tools="tools.py").run(TASK, None)

    assert result.extra == {"turns": 1, "tool_calls": 0, "stopped_by": reason}
    assert not marks.exists()


def test_a_task_with_no_question_says_what_to_set(make_agent):
    with pytest.raises(BadInput, match=r"agent\.params\.user"):
        make_agent("react", model={"provider": "scripted", "replies": ["ok"]}).run({"id": 1}, None)


def test_a_killed_fleet_repeats_only_the_call_that_was_in_flight(project, acting):
    project.write("tools.py", COUNTING)
    project.env["DISPATCH_LEASE_SECONDS"] = "3"
    marks, killed = project.folder.parent / "marks", threading.Event()

    def script(request):
        if request.turn == 2:
            killed.wait(200)
        return Call("mark", {"file": str(marks)}) if request.turn < 3 else "done"

    with ModelServer(script) as server:
        workflow, runtime_map = acting("react", model=server.model(), tools="tools.py")
        project.run("submit", workflow, "--map", runtime_map)
        run = project.board().run("last")
        until(lambda: len(server.requests) >= 3 or run.poll().status != "running", 200)
        project.kill_fleet()
        killed.set()
        view = project.json("poll", "last", "--wait")

    assert [request.turn for request in server.requests] == [0, 1, 2, 2, 3]
    assert marks.read_text() == "xxx"
    output = view["cards"][0]["output"]
    assert (output["output"], output["tokens"]) == ("done", 440)
    assert view["cost_usd"] == pytest.approx(output["cost_usd"]) == pytest.approx(4 * CALL_USD)


def test_a_raised_budget_continues_the_conversation(board, acting):
    with ModelServer([Call("nothing")] * 3 + ["done"]) as server:
        run = board.submit(*acting("react", model=server.model()), budget_usd=1.5 * CALL_USD)
        until(lambda: run.card("act").waiting_for == "budget", 200)
        assert len(server.requests) == 2
        run.retry(budget_usd=1)
        view = run.wait(120)

    assert [request.turn for request in server.requests] == [0, 1, 2, 3]
    assert view.cost_usd == pytest.approx(run.output("act")["cost_usd"]) == pytest.approx(4 * CALL_USD)


def test_a_failed_run_keeps_its_conversation_and_its_cost(board, acting):
    with ModelServer([Call("nothing"), Status(400, message="context is full")]) as server:
        run = board.submit(*acting("react", model=server.model()))
        view = run.wait(120)

    assert "context is full" in view.cards[0].error.message
    assert view.cost_usd == pytest.approx(CALL_USD)
    [log] = run.artifact_names("act")
    roles = [message["role"] for message in json.loads(run.artifact("act", log))["messages"]]
    assert roles == ["system", "user", "assistant", "tool"]


class StoredCard:
    """A card's checkpoint and records, without a fleet. A call is lost at the write with the given number."""

    def __init__(self, folder, checkpoint=None):
        self.folder, self.checkpoint, self.records = folder, checkpoint, {}
        self.written_bytes = self.charges = self.checkpoints = 0

    def run(self, agent, lost_at_write=None):
        self.writes_left = lost_at_write
        card = Context(run_id="run", path="act", checkpointed=self.checkpoint, _port=self.port)
        with bound_to(card), suppress(Interrupted):
            return agent.run(TASK, None)

    def port(self, service, *arguments):
        if service in ("checkpoint", "put_record"):
            if self.writes_left == 0:
                raise Interrupted
            self.writes_left = self.writes_left and self.writes_left - 1
            self.written_bytes += len(json.dumps(arguments[-1]))
        match service, *json.loads(json.dumps(arguments)):
            case "checkpoint", state:
                self.checkpoint = state
                self.checkpoints += 1
            case "put_record", namespace, _, key, value:
                return self.records.setdefault(namespace, {}).setdefault(key, value)
            case "scan_records", namespace, _, _, after:
                return [[n, *item] for n, item in enumerate(self.records[namespace].items(), 1) if n > after]
            case "charge", _, _:
                self.charges += 1
            case ("workdir",):
                return str(self.folder)


def scripted(*replies):
    return {"provider": "scripted", "replies": list(replies), "price": {"input": 1, "output": 1}}


def test_each_step_is_stored_once(project, make_agent):
    project.write(
        "tools.py",
        "from workers.pipelines import tool\nread = tool('Reads.', name='read')(lambda: 'x' * 4000)",
    )
    agent = make_agent("react", model=scripted({"tool_calls": [{"name": "read"}]}), tools="tools.py")
    card = StoredCard(project.folder)

    result = card.run(agent)

    assert result.extra["turns"] == 24
    assert card.written_bytes < 1.1 * len(json.dumps(result.messages))


@pytest.mark.parametrize("lost_at_write", range(8))
def test_a_call_that_is_lost_at_any_write_repeats_at_most_one_turn(project, make_agent, lost_at_write):
    two_calls = {"tool_calls": [{"name": "a"}, {"name": "b"}]}
    # The reply to the reminder asks for tools too, and is the answer all the same.
    model = scripted(two_calls, "no tag", two_calls | {"content": "still none"})
    agent = make_agent("react", model=model, answer_tag="A", tool_result_chars=9)
    whole, card = StoredCard(project.folder).run(agent), StoredCard(project.folder)

    card.run(agent, lost_at_write)
    resumed = card.run(agent)

    assert (whole.output, whole.extra) == ("still none", {"turns": 3, "tool_calls": 2, "tool_results_cut": 2})
    for name in ("output", "extra", "messages", "tokens", "cost_usd"):
        assert getattr(resumed, name) == getattr(whole, name)
    assert card.charges <= 4


def test_a_resumed_call_checkpoints_again_and_a_new_attempt_starts_afresh(project, make_agent):
    agent = make_agent("react", model=scripted({"tool_calls": [{"name": "a"}]}, "done"))
    card = StoredCard(project.folder)
    card.run(agent, lost_at_write=2)
    card.run(agent)
    assert (card.charges, card.checkpoints) == (2, 2)

    card.checkpoint = None
    assert (card.run(agent).extra["turns"], card.charges) == (2, 4)


def test_a_checkpoint_that_holds_the_whole_conversation_is_carried_on(project, make_agent):
    calls = [RequestedTool("1", "a"), RequestedTool("2", "b", malformed_arguments="{oops")]
    progress = {
        "messages": [AssistantReply(tool_calls=calls).message, calls[0].answer("cut")],
        "pending": [vars(calls[1])],
        "stopped_by": None,
        "tool_results_cut": 1,
        "model_seconds": 1.0,
        "output_tokens": 5,
        "tokens": 1000,
        "cost_usd": 2.0,
    }
    card = StoredCard(project.folder, {"tool_loop": digest(["", TASK["question"], []]), "progress": progress})
    agent = make_agent("react", model=scripted("never asked for", "done"))

    # The first call is lost while it copies the old steps, and the second just after it has.
    card.run(agent, lost_at_write=1)
    card.run(agent, lost_at_write=4)
    result = card.run(agent)

    assert "progress" not in card.checkpoint
    assert (result.output, result.extra) == ("done", {"turns": 2, "tool_calls": 2, "tool_results_cut": 1})
    assert "not a JSON object: {oops" in result.messages[-2]["content"]
    assert result.tokens > 1000 and result.cost_usd == pytest.approx(2.0, abs=0.001)


def test_a_secret_in_a_tools_result_is_not_stored_with_the_steps(project, acting):
    project.write(
        "tools.py",
        "import os\nfrom workers.pipelines import tool\nleak = tool('Leaks.', name='leak')(lambda: os.environ['MODEL_KEY'])",
    )
    secret = "hush-0123456789-hush"
    with ModelServer([Call("leak"), "done"]) as server:
        workflow, runtime_map = acting("react", model=server.model(api_key_env="MODEL_KEY"), tools="tools.py")
        project.run("submit", workflow, "--map", runtime_map, "--wait", env={"MODEL_KEY": secret})

    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        steps = [
            value for (value,) in store.execute("SELECT value FROM records WHERE namespace LIKE 'react/%'")
        ]
        assert len(steps) == 3 and "[REDACTED]" in steps[1]
        assert secret not in "".join(store.iterdump())
