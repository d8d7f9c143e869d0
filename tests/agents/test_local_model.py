"""react against a real model. Opt-in: CONTRIBUTING.md says how to set it up."""

import os
import shutil
import subprocess

import httpx
import pytest

from tests.support.servers import free_port, is_listening, require
from tests.support.waiting import until

WEIGHTS = os.environ.get("DISPATCH_TEST_LOCAL_MODEL")
pytestmark = pytest.mark.skipif(not WEIGHTS, reason="DISPATCH_TEST_LOCAL_MODEL names no GGUF file")

# The model's own template leaves tools out.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools: {% for tool in tools %}{{ tool.function | tojson }}{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
# A model this small calls a tool only if the call is spelt out.
QUESTION = """Repeat this exactly:
<tool_call>
{"name": "old_unit", "arguments": {"unit": "fathom"}}
</tool_call>"""


@pytest.fixture
def llama(tmp_path):
    program, port = require(shutil.which("llama-server"), "llama-server"), free_port()
    (tmp_path / "template.jinja").write_text(TEMPLATE)
    options = f"--host 127.0.0.1 --port {port} --jinja -c 2048 -t 1 -np 1 --offline".split()
    server = subprocess.Popen(
        [program, "-m", WEIGHTS, "--chat-template-file", tmp_path / "template.jinja", *options]
    )
    try:
        until(lambda: is_listening(port) and httpx.get(f"http://127.0.0.1:{port}/health").is_success, 120)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def test_a_real_model_calls_an_adapter_tool_and_is_priced_by_its_own_counts(llama, adapter, make_agent):
    (adapter / "ADAPTER.md").write_text("")
    model = {"base_url": llama, "model": "smollm2", "price": {"input": 1, "output": 1}}
    model["extra_body"] = {"tool_choice": "required"}
    agent = make_agent("react", model=model, max_turns=2, max_tokens=48, temperature=0)

    result = agent.run({"id": "t1", "question": QUESTION}, adapter)

    print(result)
    asked, answered = result.messages[2:4]
    assert answered == {
        "role": "tool",
        "tool_call_id": asked["tool_calls"][0]["id"],
        "content": '{"metres": 1.8288}',
    }
    assert result.extra["turns"] == 2
    assert result.tokens > 100 and result.cost_usd == pytest.approx(result.tokens / 1e6)
