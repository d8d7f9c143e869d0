"""From what a user writes as `model` to a ModelConfig."""

import genai_prices
import pytest

from dispatch import BadInput
from workers.llm import ModelConfig, Price, Usage, model_problems, resolve_model
from workers.llm.backends import names_an_endpoint

LAB = {
    "lab": {
        "base_url": "http://127.0.0.1:1/v1/",
        "models": {"small": "org/small-1"},
        "prices": {"org/small-1": {"input": 2, "output": 8}},
        "extra_body": {"top_p": 0.5, "seed": 1},
    }
}


@pytest.fixture(autouse=True)
def _empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


def resolve(reference, backends=LAB, **environment):
    return resolve_model(reference, backends, environment)


@pytest.mark.parametrize(
    "reference",
    ["lab/org/small-1", "lab/small", {"backend": "lab", "model": "small"}, {"model": "lab/small"}],
)
def test_every_spelling_names_the_same_model(reference):
    config = resolve(reference)

    assert (config.base_url, config.model) == ("http://127.0.0.1:1/v1", "org/small-1")
    assert (config.api_key_env, config.price) == ("LAB_API_KEY", Price(input=2, output=8))
    assert names_an_endpoint(reference, LAB, {})


@pytest.mark.parametrize("reference", ["sonnet", "org/small-1", {"name": "mine"}, {"model": "sonnet"}, None])
def test_a_bare_id_names_no_endpoint(reference):
    assert not names_an_endpoint(reference, LAB, {})


def test_settings_beside_the_model_win_over_the_backends():
    config = resolve({"model": "lab/small", "price": {"input": 1}, "extra_body": {"seed": 2}, "timeout": 5})

    assert (config.price, config.extra_body) == (Price(input=1), {"top_p": 0.5, "seed": 2})
    assert config.timeout_seconds == 5


def test_backends_come_from_the_built_ins_then_the_file_then_the_config_then_the_environment(tmp_path):
    file = tmp_path / "backends.yaml"
    file.write_text("\ufeffvllm:\r\n  base_url: http://127.0.0.1:2/v1\r\n  context_window: 4096\r\n")
    declared = {"vllm": {"base_url": "http://127.0.0.1:3/v1"}}

    configs = [
        resolve("vllm/m", {}),
        resolve("vllm/m", {}, HA_BACKENDS=str(file)),
        resolve("vllm/m", declared, HA_BACKENDS=str(file)),
        resolve("vllm/m", declared, HA_BACKENDS=str(file), VLLM_BASE_URL="http://127.0.0.1:4/v1"),
    ]

    assert [each.base_url.split(":")[2] for each in configs] == ["8000/v1", "2/v1", "3/v1", "4/v1"]
    assert (configs[-1].context_window, configs[-1].key_required) == (4096, False)


def test_a_backend_can_start_from_another():
    config = resolve("second/small", LAB | {"second": {"from": "lab", "base_url": "http://127.0.0.1:5"}})

    assert (config.base_url, config.model, config.price.output) == ("http://127.0.0.1:5", "org/small-1", 8)


@pytest.mark.parametrize(
    ("reference", "provider", "variable"),
    [
        ("openai/m", "openai", "OPENAI_API_KEY"),
        ("anthropic/m", "anthropic", "ANTHROPIC_API_KEY"),
        ("deepseek/m", "openai-compatible", "DEEPSEEK_API_KEY"),
        ({"provider": "anthropic", "model": "m"}, "anthropic", "ANTHROPIC_API_KEY"),
        ({"base_url": "http://127.0.0.1:1", "model": "m"}, "openai-compatible", None),
    ],
)
def test_a_config_survives_the_trip_through_an_agents_params(reference, provider, variable):
    config = resolve(reference)

    assert (config.provider, config.api_key_env) == (provider, variable)
    assert resolve(config.as_params(), {}).model_dump() == config.model_dump()


@pytest.mark.parametrize(
    ("reference", "backends", "message"),
    [
        ("gpt-5", {}, 'should look like "backend/model"'),
        ("opnai/gpt-5", {}, 'Did you mean "openai"?'),
        (["openai/gpt-5"], {}, "should be"),
        ({"base_url": "localhost:8000", "model": "m"}, {}, "should start with http"),
        ({"base_url": "http://127.0.0.1:1"}, {}, "needs the name of a model"),
        ({"model": "openai/m", "price": {"inputs": 1}}, {}, 'Did you mean "input"?'),
        ({"model": "openai/m", "price": {"input": -1}}, {}, "price.input"),
        ({"provider": "scripted", "replies": [{"when": "("}]}, {}, "not a regular expression"),
        ({"model": "openai/m", "seed": 1}, {}, "goes under extra_body"),
        ({"model": "openai/m", "output_schema": {"type": "text"}}, {}, "not a valid JSON Schema"),
        ({"provider": "codex", "temperature": 0}, {}, "cannot be passed to codex"),
        ("a/m", {"a": {"from": "openai", "base_url": "http://gpu-1/v1"}}, "allow_plain_http"),
        ("a/m", {"a": {"from": "b"}, "b": {"from": "a"}}, "a -> b -> a"),
        ("a/m", {"a": "http://127.0.0.1:1"}, "an object of settings"),
        ("a/m", {"a": {}}, "base_url: is required, here or in A_BASE_URL"),
    ],
)
def test_a_bad_reference_is_refused_with_its_cause(reference, backends, message):
    with pytest.raises(BadInput) as refused:
        resolve(reference, backends)

    assert message in str(refused.value)


@pytest.mark.parametrize(
    "settings",
    [{"api_key": "sk-hush"}, {"api_key_env": "sk-hush"}, {"base_url": "http://me:sk-hush@127.0.0.1/v1"}],
)
def test_a_key_written_in_the_config_is_refused_and_not_repeated(settings):
    with pytest.raises(BadInput) as refused:
        resolve({"model": "openai/m"} | settings)

    assert "hush" not in str(refused.value)


def test_problems_name_what_this_machine_lacks():
    config = resolve("lab/small")

    assert "LAB_API_KEY is not set" in model_problems(config, {})[0]
    assert "Copy the key again" in model_problems(config, {"LAB_API_KEY": "key\u200b"})[0]
    assert model_problems(config, {"LAB_API_KEY": "key\r\n"}) == []
    assert 'Did you mean "anthropic"' in model_problems(ModelConfig(provider="antropic"), {})[0]


def test_cached_tokens_have_their_own_prices_and_default_to_that_of_input():
    usage = Usage(input_tokens=100, output_tokens=10, cached_tokens=40, cache_write_tokens=20)

    assert Price(input=2, output=8).cost_of(usage) == pytest.approx(280e-6)
    assert Price(input=2, output=8, cached_input=0.5, cache_write=3).cost_of(usage) == pytest.approx(240e-6)


def test_a_provider_is_moved_as_its_backend_is():
    config = resolve(
        {"provider": "openrouter", "model": "org/m"}, OPENROUTER_BASE_URL="http://127.0.0.1:4/v1"
    )

    assert (config.base_url, config.model) == ("http://127.0.0.1:4/v1", "org/m")


def test_a_key_goes_over_plain_http_only_by_consent():
    keyless = resolve("vllm/m", VLLM_BASE_URL="http://gpu-1/v1")
    trusted = resolve(
        {"base_url": "http://gpu-1/v1", "model": "m", "api_key_env": "KEY", "allow_plain_http": True}
    )

    assert model_problems(keyless, {}) == model_problems(trusted, {"KEY": "dummy"}) == []
    assert "unencrypted" in model_problems(keyless, {"VLLM_API_KEY": "set only on the node"})[0]


@pytest.mark.parametrize(
    ("reference", "provider"),
    [
        ("openai/gpt-5-mini", "openai"),
        ({"model": "openai/gpt-5.4", "extra_body": {"service_tier": "flex"}}, "openai"),
        ({"provider": "anthropic", "model": "claude-sonnet-4-5"}, "anthropic"),
        ("fireworks/accounts/fireworks/models/glm-5p3", "fireworks"),
        ({"base_url": "https://api.x.ai/v1", "model": "grok-3"}, "x-ai"),
    ],
)
@pytest.mark.parametrize("tokens", [1000, 300_000])
def test_a_listed_model_costs_what_the_table_says(reference, provider, tokens):
    config = ModelConfig.model_validate(resolve(reference).as_params())
    usage = genai_prices.Usage(input_tokens=tokens, output_tokens=50, cache_read_tokens=400)

    listed = genai_prices.calc_price(
        usage, config.model, provider_id=provider, price_context=config.extra_body
    )

    assert config.cost_of(Usage(tokens, 50, 400)) == pytest.approx(float(listed.total_price))
    assert listed.total_price > 0


@pytest.mark.parametrize(
    "reference",
    [
        "vllm/gpt-5-mini",
        "openai/no-such-model",
        {"base_url": "https://gateway.example/v1", "model": "gpt-5-mini"},
        {"base_url": "https://mine.openai.azure.com/openai/v1", "model": "gpt-5-mini"},
        {"provider": "openai", "base_url": "http://127.0.0.1:1/v1", "model": "gpt-5-mini"},
    ],
)
def test_no_price_is_guessed_from_a_name(reference):
    assert resolve(reference).price is None
