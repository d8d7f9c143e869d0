import asyncio
import json
import subprocess
from functools import partial

import pytest
from hypothesis import given, strategies as st
from mcp import Client, StdioServerParameters

from dispatch.mcp import pages, server
from dispatch.mcp.tools import Service
from tests.registry.work import register
from tests.support.project import DISPATCH
from tests.support.repositories import make_repository
from tests.support.waiting import until

STEPS = """
import pathlib, time

def write(card):
    print("not for the protocol")
    while not pathlib.Path(card.parameters["flag"]).exists():
        time.sleep(0.02)
    card.attach("notes.md", "é€😀".encode() * 5000)
    card.attach("picture.png", b"\\x89PNG\\0")
    return {"issue": card.parameters["issue"]}
"""
WRITING = """
parameters:
  issue: {type: integer, description: Its number}
  flag: {type: string, default: .}
stages: [{id: write, role: writer}]
"""


def register_writing(board, project):
    project.write("steps.py", STEPS)
    roles = {"writer": {"adapter": "function", "config": {"function": "steps.py:write"}}}
    board.workflows.register(
        "triage", project.write("flow.yaml", WRITING), project.write("map.json", {"roles": roles})
    )


def answer_of(result):
    assert not result.is_error, result.content[0].text
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


class Agent:
    """Calls the tools in this process."""

    def __init__(self, board):
        self._call = partial(server.call, Service(board, "https://board.example"))

    def __call__(self, tool, **arguments):
        return answer_of(asyncio.run(self._call(tool, arguments)))

    def refused(self, tool, **arguments):
        result = asyncio.run(self._call(tool, arguments))
        assert result.is_error
        return result.content[0].text


def test_the_official_client_starts_a_run_that_outlives_it_and_reads_the_result(project, tmp_path):
    board = project.board()
    register_writing(board, project)
    flag = tmp_path / "finish"
    start = {"workflow": "triage", "parameters": {"issue": 42, "flag": str(flag)}, "key": "issue-42"}
    variables = {name: value for name, value in project.env.items() if name != "DISPATCH_HOME"}
    command = StdioServerParameters(
        command=DISPATCH, args=["mcp", "--project", str(project.folder)], env=variables, cwd=tmp_path
    )

    async def start_and_leave():
        async with Client(command) as client:
            hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
            changing = {name for name, each in hints.items() if not each.read_only_hint}
            assert changing == {name for name, each in hints.items() if each.destructive_hint}
            assert changing == {"start_run", "cancel_run"}
            (workflow,) = answer_of(await client.call_tool("list_workflows"))["workflows"]
            assert workflow["parameters"]["required"] == ["issue"]
            assert workflow["parameters"]["properties"]["flag"] == {"type": ["string"], "default": "."}
            started = answer_of(await client.call_tool("start_run", start))
            assert (started["already_started"], started["submitted_by"]) == (False, "MCP client")
            run = {"run_id": started["run_id"]}
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.call_tool("wait_for_run", run), 0.2)
            waited = await client.call_tool("wait_for_run", run | {"timeout": 0.1})
            assert answer_of(waited)["status"] == "running"
            return run

    async def come_back(run):
        async with Client(command, mode="legacy") as client:
            again = answer_of(await client.call_tool("start_run", start))
            assert (again["already_started"], again["run_id"]) == (True, run["run_id"])
            assert answer_of(await client.call_tool("wait_for_run", run))["status"] == "completed"
            return answer_of(await client.call_tool("read_output", run | {"stage": "write"}))

    run = asyncio.run(start_and_leave())
    flag.touch()
    # Unlike a wait, this would start no fleet.
    until(lambda: [each.status for each in board.runs()] == ["completed"])
    assert json.loads(asyncio.run(come_back(run))["text"]) == {"issue": 42}


def test_stdout_has_only_replies_and_the_server_ends_with_stdin_even_during_a_wait(project, tmp_path):
    board = project.board()
    register_writing(board, project)
    process = project.start("mcp", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send(method, params, **more):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
        print(json.dumps(message), file=process.stdin, flush=True)

    def reply_to(number):
        reply = json.loads(process.stdout.readline())
        assert reply["id"] == number
        return reply["result"]

    client = {"name": "alice", "version": "1"}
    send("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}, id=1)
    reply_to(1)
    send("notifications/initialized", {})
    start = {"workflow": "triage", "parameters": {"issue": 1, "flag": str(tmp_path / "never")}, "key": "a"}
    send("tools/call", {"name": "start_run", "arguments": start}, id=2)
    run = board.run(reply_to(2)["structuredContent"]["run_id"])
    send("tools/call", {"name": "wait_for_run", "arguments": {"run_id": run.id, "timeout": 45}}, id=3)
    until(lambda: run.card("write").state == "running")
    rest, _ = process.communicate(timeout=30)
    assert all(json.loads(line)["id"] == 3 for line in rest.splitlines())
    assert (process.returncode, run.summary().status) == (0, "running")
    assert project.fleet_pids()


def test_an_agent_is_told_where_a_person_must_answer_and_cannot_get_past_them(board, project):
    stages = """
    stages:
      - {id: review, type: human_gate, prompt: Ship it, on_failure: continue}
      - {id: ship, role: report, depends_on: [review]}
    """
    register(board, project, stages)
    agent = Agent(board)
    run_id = agent("start_run", workflow="triage", key="a")["run_id"]
    waiting = agent("wait_for_run", run_id=run_id)
    url = f"https://board.example/runs/{run_id}/cards/review"
    assert waiting["needs_person"] == [
        {"stage": "review", "waiting_for": "approval", "question": "Ship it", "url": url}
    ]
    assert "dispatch approve" not in json.dumps(waiting)
    assert "unknown tool" in agent.refused("approve", run_id=run_id, stage="review")
    for argument in ("stage", "by", "description"):
        assert "unknown argument" in agent.refused("cancel_run", run_id=run_id, **{argument: "review"})
    assert "whole id" in agent.refused("cancel_run", run_id="last")
    assert "no output" in agent.refused("read_output", run_id=run_id, stage="review")

    cancelled = agent("cancel_run", run_id=run_id, reason="not needed")
    assert [each["state"] for each in cancelled["stages"]] == ["cancelled", "cancelled"]
    assert board.run(run_id).card("review").error.message == "cancelled by MCP client: not needed"


def test_a_start_takes_no_code_and_names_nothing_on_this_machine(board, project, tmp_path):
    stages = """
    parameters: {rows: {type: file}, repo: {type: string, default: code}}
    stages:
      - {id: each, role: report, for_each: parameters.rows, folders: {code: {git: parameters.repo}}}
    """
    make_repository(project.folder / "flow" / "code")
    other = tmp_path / "other"
    make_repository(other)
    register(board, project, stages)
    refused = partial(Agent(board).refused, "start_run", workflow="triage", key="a")
    rows = {"name": "rows.csv", "content": "title\nSlow\n"}

    assert "cannot name a file" in refused(parameters={"rows": str(project.write("rows.csv", "a\n1\n"))})
    assert "cannot name a repository" in refused(parameters={"rows": rows, "repo": str(other)})
    assert "unknown workflow" in refused(workflow="flow/flow.yaml")
    assert "workflow" in refused(workflow={"stages": []})
    assert "budget_usd" in refused(parameters={"rows": rows}, budget_usd=100)
    assert board.runs() == []


def test_long_results_and_lists_come_whole_in_pages(board, project):
    agent = Agent(board)
    register_writing(board, project)
    run_id = agent("start_run", workflow="triage", parameters={"issue": 1}, key="a")["run_id"]
    agent("wait_for_run", run_id=run_id)
    card = {"run_id": run_id, "stage": "write"}
    assert json.loads(agent("read_card", **card)["text"])["artifacts"] == ["notes.md", "picture.png"]
    assert "can download it at" in agent.refused("read_artifact", **card, name="picture.png")
    texts, offset = [], 0
    while offset is not None:
        page = agent("read_artifact", **card, name="notes.md", offset=offset)
        texts.append(page["text"])
        offset = page["next_offset"]
    assert (len(texts), "".join(texts)) == (3, "é€😀" * 5000)

    names = [f"gate-{number}" for number in range(130)]
    run = board.submit(
        {"stages": [{"id": name, "type": "human_gate", "prompt": "x" * 600} for name in names]}
    )
    waiting = agent("wait_for_run", run_id=run.id)
    assert f"{130 - len(waiting['stages'])} stages are left" in waiting["more"]
    assert "110 more cards ask" in waiting["advice"]
    assert waiting["needs_person"][0]["question"].endswith("[100 more characters: use read_card]")
    found, after = [], 0
    while after is not None:
        page = agent("list_cards", run_id=run.id, after=after)
        found += [each["stage"] for each in page["cards"]]
        after = page["next_after"]
    assert found == names


@given(st.lists(st.sampled_from("aé€😀\ufffd")).map("".join), st.integers(1, 9), st.integers(4, 9))
def test_pages_join_to_the_text_however_it_is_stored(text, chunk_bytes, page_bytes):
    content = text.encode()
    chunks = [content[start : start + chunk_bytes] for start in range(0, len(content), chunk_bytes)]
    joined, offset = "", 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "PAGE_BYTES", page_bytes)
        while offset is not None:
            page = pages.page_of_file(chunks, len(content), offset, "")
            assert "warning" not in page
            joined += page["text"]
            offset = page["next_offset"]
    assert joined == text


def test_bytes_that_are_not_utf8_are_pointed_out():
    page = pages.page_of_file([b"caf\xe9"], 4, 0, "")
    assert (page["text"], page["next_offset"], "warning" in page) == ("caf\ufffd", None, True)
