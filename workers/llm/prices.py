"""List prices, from the table that the genai-prices package carries. Nothing is fetched.

The table takes half a second to import, so a price is looked up at submit and stored with the model.
"""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from workers.llm.config import ModelConfig, Price

# Built-in backends that the table knows by the same name. They keep their prices behind a gateway.
_HOSTED_BACKENDS = ("openai", "anthropic", "openrouter", "deepseek", "fireworks")
# At these providers, a model's name is one that its user chose, or the price is not by the token.
_UNLISTED_PROVIDERS = ("azure", "modal", "github-copilot")


def list_price(config: ModelConfig) -> Price | None:
    """None unless the table has this model at this provider. A name alone says nothing of who serves it."""
    model = _listed_model(config)
    if model is None:
        return None
    tier = config.extra_body.get("service_tier")
    context = {"service_tier": tier} if tier else None
    # Some providers charge less at night. A budget must hold at any hour.
    now = datetime.now(UTC)
    rates_by_hour = [
        _token_rates(model.get_prices(now + timedelta(hours=hour), context), config) for hour in range(24)
    ]
    rates = max(rates_by_hour, key=lambda each: _rates_for(each, 0).get("output", 0))
    if not {"input", "output"} <= rates.keys():
        return None
    tier_starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    above = {start: _rates_for(rates, start + 1) for start in sorted(tier_starts)}
    return Price.model_validate({**_rates_for(rates, 0), "above": above or None})


def _listed_model(config: ModelConfig) -> Any:
    is_hosted = config.backend in _HOSTED_BACKENDS
    url = config.base_url or ""
    if not is_hosted and not url.startswith("https://"):
        return None
    from genai_prices.data import providers

    for provider in providers:
        serves_it = provider.id == config.backend if is_hosted else re.match(provider.api_pattern, url)
        if serves_it and provider.id not in _UNLISTED_PROVIDERS:
            return provider.find_model(config.model.lower(), all_providers=providers)
    return None


def _token_rates(listed: Any, config: ModelConfig) -> dict[str, Any]:
    caches_for_an_hour = (config.extra_body.get("cache_control") or {}).get("ttl") == "1h"
    names = {
        "input": "input_mtok",
        "output": "output_mtok",
        "cached_input": "cache_read_mtok",
        "cache_write": "cache_write_1h_mtok" if caches_for_an_hour else "cache_write_mtok",
    }
    rates = {ours: vars(listed).get(theirs) for ours, theirs in names.items()}
    return {name: rate for name, rate in rates.items() if rate is not None}


def _rates_for(rates: dict[str, Any], input_tokens: int) -> dict[str, float]:
    """The rates for a request of this size. Each is a number, or has a `base` and rising `tiers`."""
    chosen = {}
    for name, rate in rates.items():
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if input_tokens > tier.start]
        chosen[name] = float(reached[-1] if reached else getattr(rate, "base", rate))
    return chosen
