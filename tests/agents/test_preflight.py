import pytest

from dispatch import BadInput
from workers.pipelines.agents.preflight import preflight_agent
from workers.pipelines.agents.registry import registered_agent
from workers.pipelines.in_runner import agent_problems

OFFLINE = {"provider": "scripted", "replies": ["ok"]}


@pytest.fixture
def prepare(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))

    def prepare(name, default_model=None, **params):
        return preflight_agent(name, params, project.folder, default_model=default_model, environment={})

    return prepare


def test_files_are_listed_and_params_work_on_any_node(project, prepare):
    prompt, tools = project.write("env/prompt.md", "Hello"), project.write("env/tools.py", "")

    prepared = prepare("react", "openai/m", prompt="~/env/prompt.md", tools=str(tools))

    assert (prepared.files, prepared.code, prepared.secrets) == ([prompt], [tools], ["OPENAI_API_KEY"])
    assert (prepared.params["prompt"], prepared.params["tools"]) == ("env/prompt.md", "env/tools.py")
    assert prepare("react", **prepared.params) == prepared
    assert "workers.llm.providers.responses" in registered_agent("react").preloads(prepared.params)
    assert prepared.paid and not prepare("react", OFFLINE).paid


def test_a_users_agent_gets_a_reference_resolved_and_anything_else_untouched(prepare):
    model = prepare("agent.py:run", "vllm/org/m").params["model"]

    assert (model["base_url"], model["model"]) == ("http://127.0.0.1:8000/v1", "org/m")
    assert prepare("agent.py:run", model={"model": "vllm/m", "layers": 3}).params["model"]["layers"] == 3
    for own in ("org/m", {"layers": 3}):
        assert prepare("agent.py:run", "vllm/m", model=own, x=1).params == {"model": own, "x": 1}


def test_a_clis_keys_are_named_for_scrubbing(prepare):
    prepared = prepare(
        "claude-code", model="sonnet", env={"GH_TOKEN": "${MY_TOKEN}", "MAX_THINKING_TOKENS": 9}
    )

    assert {"MY_TOKEN", "ANTHROPIC_API_KEY"} <= set(prepared.secrets)
    assert prepared.params["model"] == "sonnet"


@pytest.mark.parametrize(
    ("name", "params", "messages"),
    [
        (
            "react",
            {"prompt": "promt.md", "tools": "no.py"},
            ["model: is required", '"prompt.md"?', "no.py: no such"],
        ),
        (
            "react",
            {"model": "opnai/m", "max_turn": 3, "max_tokens": 0},
            ['"openai"?', '"max_turns"?', "max_tokens"],
        ),
        ("react", {"model": OFFLINE, "colour": "red"}, ['unknown key "colour"']),
        (
            "react",
            {"model": {"model": "openai/m", "reasoning_effort": "low"}},
            ["reasoning_effort", "extra_body"],
        ),
        ("react", {"model": {"provider": "codex"}, "temperature": 0}, ["temperature: cannot be passed"]),
        ("codex", {"model": {"model": "openai/m", "top_p": 0.5}}, ["model.top_p: cannot be passed"]),
        ("claude-code", {"codex_sandbox": "read-only"}, ['unknown key "codex_sandbox"']),
        ("react", {"model": OFFLINE, "user": {"question": None}}, ["put it in quotes"]),
        ("codex", {"model": "anthropic/m"}, ["needs the responses API"]),
        ("cli", {"model": "openai/m", "backend": "claude"}, ["needs the messages API"]),
        ("codex", {"model": OFFLINE}, ["needs the base_url"]),
        (
            "codex",
            {"codex_sandbox": "readonly", "args": "--oss"},
            ['"read-only"?', "args: should be a valid list"],
        ),
        ("codex", {"files": ["prompt.md", "./prompt.md", "data"]}, ["two of them", "data: no such"]),
        ("claude-code", {"env": {"GH_TOKEN": "hush"}}, ["env.GH_TOKEN: would be stored"]),
    ],
)
def test_all_problems_are_reported_at_once(project, prepare, name, params, messages):
    project.write("prompt.md", "Hello")

    with pytest.raises(BadInput) as refused:
        prepare(name, **params)

    assert [each for each in messages if each not in str(refused.value)] == []
    assert "hush" not in str(refused.value)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("react", {"model": {"model": "openai/m", "api_key_env": "NO_SUCH_KEY"}}, "NO_SUCH_KEY is not set"),
        (
            "react",
            {"model": OFFLINE, "tools": "broken.py"},
            "broken.py cannot be loaded: ModuleNotFoundError",
        ),
        ("react", {"model": OFFLINE, "tools": "unmarked.py"}, "no function marked with @tool"),
        ("cli", {"command": "/no/such/codex"}, "npm install --global @openai/codex"),
    ],
)
def test_a_node_says_what_it_lacks(project, prepare, name, params, message):
    project.write("broken.py", "import no_such_module")
    project.write("unmarked.py", "def search(): pass")
    agent = registered_agent(name)
    request = {
        "code": f"{agent.__module__}:{agent.__name__}",
        "is_registered": True,
        "base": str(project.folder),
    }

    [problem] = agent_problems(None, request | {"params": prepare(name, **params).params})

    assert message in problem
