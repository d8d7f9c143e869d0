import asyncio
import gc
import json
import sys
from importlib.util import find_spec

import pytest
from mcp import Client, StdioServerParameters

from dispatch import BadInput, Retryable
from dispatch.files import read_document
from tests.support.model_server import ModelServer, Status
from tests.support.servers import require
from workers.llm import AccessRefused
from workers.pipelines import Session
from workers.pipelines.adapters import check_adapter
from workers.pipelines.agents.clis.workspace import tool_server

FATHOM = {"unit": "fathom"}


def with_code(adapter, source):
    (adapter / "old_units.py").write_text(source)
    return adapter


def chat_call(arguments, name="old_unit"):
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}


def exports_of(session):
    call = session.respond(chat_call(json.dumps(FATHOM)))
    specs = [session.tool_specs(style) for style in ("openai", "anthropic", "declarations")]
    return [session.manifest, session.context(), session.skills(), session.agents(), specs, call]


def test_the_exports_are_those_that_hermit_reads(adapter):
    require(find_spec("hermit"), "hermit-harness")
    import hermit

    with Session(adapter) as ours, hermit.Session(adapter) as theirs:
        assert exports_of(ours) == exports_of(theirs)
        assert (ours.id, ours.version, ours.root) == (theirs.id, theirs.version, theirs.root)


def test_files_saved_on_windows_give_the_same_exports(adapter):
    before = exports_of(Session(adapter))
    for file in [*adapter.rglob("*.md"), *adapter.glob("*.yaml"), *adapter.glob("*.py")]:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))

    assert exports_of(Session(adapter)) == before


def test_the_layout_with_a_hidden_manifest_gives_the_same_exports(adapter):
    before = exports_of(Session(adapter))
    manifest = read_document(adapter / "adapter.yaml")
    (adapter / "adapter.yaml").unlink()
    (adapter / ".hermit").mkdir()
    (adapter / "exports.yaml").write_text(json.dumps(manifest.pop("exports")))
    manifest["template"]["contract"] = "2"
    (adapter / ".hermit" / "adapter.yaml").write_text(json.dumps(manifest))

    assert exports_of(Session(adapter)) == before


def test_a_lone_prompt_is_an_adapter_with_only_a_context(project):
    file = project.write("prompts/brief.txt", "Be brief.")

    for session in Session(file), Session(file.parent):
        assert (session.context(), session.tools, session.skills(), session.agents()) == (
            "Be brief.",
            [],
            [],
            [],
        )
    project.write("prompts/other.md", "Be long.")
    with pytest.raises(BadInput, match="exactly one"):
        check_adapter(file.parent)


def test_an_async_tool_gets_resources_and_relative_imports_and_runs_inside_a_loop(adapter, project):
    (adapter / "factors.py").write_text("FACTOR = 2")
    code = """
async def old_unit(unit, _resources):
    from .factors import FACTOR
    page = _resources["learning_material"].read("notes.txt", limit=1)
    return {"metres": FACTOR * _resources["scale"], "text": page["text"] + _resources["deployment"]["host"]}
"""
    material = project.write("material/notes.txt", "abc").parent
    session = Session(
        with_code(adapter, code), resources={"scale": 3}, deployment={"host": "!"}, learning_material=material
    )

    async def both_ways():
        return [session.call("old_unit", FATHOM), await session.acall("old_unit", FATHOM)]

    assert asyncio.run(both_ways()) == [{"metres": 6, "text": "a!"}] * 2
    assert session.respond(chat_call(FATHOM), max_chars=1)["content"] == "a"
    with pytest.raises(ValueError, match="no record"):
        session.resources["learning_material"].read("../../lengths/ADAPTER.md")


@pytest.mark.parametrize(
    ("returned", "call", "message"),
    [
        ("{}", chat_call('{"unit": 3}'), "the arguments of old_unit at $.unit: 3 is not of type 'string'"),
        ("{}", chat_call('{"unit": '), "the arguments are not a JSON object"),
        ("{}", chat_call("{}", "old_units"), 'Did you mean "old_unit"?'),
        ("{}", chat_call(FATHOM), "the result of old_unit: 'metres' is a required property"),
        ("{'metres': float('nan')}", chat_call(FATHOM), "not JSON compliant"),
        ("1 / 0", chat_call(FATHOM), "Error: ZeroDivisionError: division by zero"),
    ],
)
def test_what_goes_wrong_in_a_call_becomes_text_for_the_model(adapter, returned, call, message):
    answer = Session(with_code(adapter, f"def old_unit(unit): return {returned}")).respond(call)

    assert (answer["role"], answer["tool_call_id"]) == ("tool", "c1")
    assert answer["content"].startswith("Error: ") and message in answer["content"]


def test_a_tool_can_blame_the_infrastructure_and_is_audited(adapter, tmp_path):
    code = "from dispatch import Retryable\ndef old_unit(unit): raise Retryable('index is down')"

    with pytest.raises(Retryable):
        Session(with_code(adapter, code), audit_log=tmp_path / "calls.jsonl").respond(chat_call(FATHOM))

    record = json.loads((tmp_path / "calls.jsonl").read_text())
    assert (record["arguments"], record["status"], record["error"]) == (
        FATHOM,
        "error",
        "Retryable: index is down",
    )


@pytest.mark.parametrize(
    ("status", "fault", "code"), [(503, Retryable, "RETRYABLE"), (401, AccessRefused, "ACCESS_REFUSED")]
)
def test_a_tools_own_model_that_fails_is_not_the_agents_error(adapter, tmp_path, status, fault, code):
    with ModelServer([Status(status)]) as server:
        client = f"openai.OpenAI(base_url='{server.url}', api_key='dummy', max_retries=0)"
        asks = f"import openai\ndef old_unit(unit): {client}.chat.completions.create(model='m', messages=[])"
        with pytest.raises(fault):
            Session(with_code(adapter, asks), audit_log=tmp_path / "calls.jsonl").respond(chat_call(FATHOM))
        post = f"httpx2.post('{server.url}/chat/completions', json={{}}).raise_for_status()"
        fetches = f"import httpx2\ndef old_unit(unit): {post}"
        shown = Session(with_code(adapter, fetches)).respond(chat_call(FATHOM))

    assert json.loads((tmp_path / "calls.jsonl").read_text())["code"] == code
    assert shown["content"].startswith("Error: HTTPStatusError")


def test_sessions_share_no_state_and_leave_no_modules(adapter):
    with_code(adapter, "calls = []\ndef old_unit(unit): calls.append(1); return {'metres': len(calls)}")
    gc.collect()
    before = {name for name in sys.modules if name.startswith("_adapter_")}

    with Session(adapter) as closed:
        counts = [closed.call("old_unit", FATHOM), Session(adapter).call("old_unit", FATHOM)]

    assert counts == [{"metres": 1}] * 2
    assert {name for name in sys.modules if name.startswith("_adapter_")} == before


def test_a_sandbox_is_refused_rather_than_left_out(adapter):
    with pytest.raises(ValueError, match="no sandbox"):
        Session(adapter, sandbox=True)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("adapter.yaml", "exports:", "export:", 'Did you mean "exports"?'),
        ("adapter.yaml", "  tools:", "  tool:", 'Did you mean "tools"?'),
        ("adapter.yaml", "id: length-notes", "id: Length Notes", "template.id"),
        ("adapter.yaml", "name: old_unit", "name: old unit", "exports.tools[0].name"),
        ("adapter.yaml", "old_units.py:old_unit", "old_unit.py:old_unit", 'Did you mean "old_units.py"?'),
        ("adapter.yaml", "old_units.py:old_unit", "../old_units.py:old_unit", "outside the adapter"),
        ("adapter.yaml", "skills: skills", "skills: Skill", 'Did you mean "skills"?'),
        ("adapter.yaml", "skills: skills", "skills: /", "outside the adapter"),
        ("adapter.yaml", "{type: string}", "{type: text}", "not a valid JSON Schema"),
        ("adapter.yaml", "{type: string}", "{$ref: other.json}", "only to its own parts"),
        ("agents/unit-checker.md", "description:", "about:", "a name and a description"),
        ("ADAPTER.md", "Lengths", "\0", "not UTF-8"),
    ],
)
def test_a_malformed_adapter_is_refused_with_its_cause(adapter, file, old, new, message):
    (adapter / file).write_text((adapter / file).read_text().replace(old, new))

    with pytest.raises(BadInput) as refused:
        check_adapter(adapter)

    assert message in str(refused.value)


def test_checking_runs_none_of_the_adapters_code(adapter):
    check_adapter(with_code(adapter, "raise ImportError('ran')"))

    with pytest.raises(ImportError, match="ran"):
        Session(adapter)


def test_tools_that_print_or_fail_are_served_over_mcp(adapter, tmp_path):
    code = "import os\nprint('loading', end='')\ndef old_unit(unit): os.system('printf noise'); return {'metres': {'fathom': 2}[unit]}"
    server = StdioServerParameters(**tool_server(Session(with_code(adapter, code)), tmp_path))

    async def use():
        async with Client(server) as client:
            calls = [await client.call_tool("old_unit", {"unit": unit}) for unit in ("ell", "fathom")]
            return (await client.list_tools()).tools, *calls

    tools, failed, worked = asyncio.run(use())

    assert [(tool.name, tool.input_schema["required"]) for tool in tools] == [("old_unit", ["unit"])]
    assert (failed.is_error, failed.content[0].text) == (True, "KeyError: 'ell'")
    assert worked.structured_content == {"metres": 2}


def test_half_an_emoji_does_not_end_the_tool_server(adapter, tmp_path):
    code = "def old_unit(unit):\n assert unit == 'ell', 'cut \\ud83d'\n return {'metres': 1, 'note': 'cut \\ud83d'}"
    server = StdioServerParameters(**tool_server(Session(with_code(adapter, code)), tmp_path))

    async def use():
        async with Client(server) as client:
            return [await client.call_tool("old_unit", {"unit": unit}) for unit in ("fathom", "ell")]

    failed, worked = asyncio.run(use())

    assert (failed.content[0].text, worked.structured_content["note"]) == ("AssertionError: cut ?", "cut ?")
