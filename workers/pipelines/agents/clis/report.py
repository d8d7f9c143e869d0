"""What a CLI's run has left to read: how it ended, what it cost, and whose fault a failure is."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dispatch import Retryable
from workers.llm import (
    AccessRefused,
    Meter,
    ModelConfig,
    ModelError,
    Price,
    Usage,
)
from workers.llm.errors import ACCESS_REFUSED, RETRYABLE, is_access_refusal


@dataclass
class CliReport:
    """What a CLI's events say of its run."""

    # None unless the run came to a proper end.
    answer: str | None = None
    error: str = ""
    # Whether the error is a temporary one, of the provider or the network.
    is_temporary: bool = False
    # Whether every run would end alike, as without a login.
    refuses_access: bool = False
    # Whether the error is the provider's answer to a request.
    is_provider_error: bool = False
    http_status: int | None = None
    # "max_tokens" or "refusal", if the model's last reply ended so.
    stopped_by: str | None = None
    usage: Usage | None = None
    # Whether it used more tokens than `usage` says, as a run that is cut short does.
    has_unreported_usage: bool = False
    cost_usd: float | None = None
    # The models that it used, if it names them, each with its part of the cost that the CLI reports.
    cost_by_model: dict[str, float] = field(default_factory=dict)
    model_calls: int | None = None
    # Whether a command failed with words that the CLI's own sandbox would use.
    may_lack_sandbox: bool = False

    def cost_at(self, stated: Price | None, model: ModelConfig | None) -> float | None:
        """A price that the user stated wins over the cost that the CLI reports, and that wins over a list price."""
        price = stated
        is_list_price = False
        if price is None and model:
            price = model.price
            is_list_price = model.is_list_price
        if price is None or self.usage is None or (is_list_price and self.cost_usd is not None):
            return self.cost_usd
        # The usage is that of all requests together, so the higher price of a long request cannot be applied.
        return price.model_copy(update={"above": None}).cost_of(self.usage)

    def charge(self, meter: Meter, model_id: str | None, program_name: str) -> None:
        if self.usage or self.answer is not None:
            tokens = self.usage.total_tokens if self.usage else 0
            for model, usd in self._charges(model_id, program_name).items():
                meter.charge(usd, tokens, model)
                tokens = 0
        if self.has_unreported_usage:
            meter.charge(None, model=model_id or program_name)

    def model_fault(self, program_name: str) -> Exception | None:
        """The run's error, if the model or its provider is the cause."""
        status, error = self.http_status, self.error
        is_provider_error = self.is_provider_error or status is not None
        if self.refuses_access or (is_provider_error and is_access_refusal(status, error)):
            return AccessRefused(f"{program_name} cannot use its model: {error}", status, provider_text=error)
        if self.is_temporary:
            return Retryable(f"{program_name} could not reach its model: {error}")
        if is_provider_error:
            return ModelError(f"the model refused {program_name}: {error}", status, provider_text=error)
        return None

    def _charges(self, model_id: str | None, program_name: str) -> Mapping[str, float | None]:
        """The run's cost by model. A CLI may give subagents another model than the one that it was told."""
        parts = self.cost_by_model
        if parts and self.cost_usd is not None and math.isclose(sum(parts.values()), self.cost_usd):
            return parts
        return {model_id or " + ".join(parts) or program_name: self.cost_usd}


def raise_fault_of_tools(audit_log: Path) -> None:
    """A CLI shows the model a tool's outage as an ordinary error, and goes on. That run must not be scored."""
    if not audit_log.is_file():
        return
    with audit_log.open("rb") as lines:
        for call in events_in(lines):
            if call.get("code") == RETRYABLE:
                raise Retryable(f"the tool {call['tool']}: {call['error']}")
            if call.get("code") == ACCESS_REFUSED:
                raise AccessRefused(f"the tool {call['tool']}: {call['error']}")


def events_in(lines: Iterator[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        # A program that is killed may leave half a line.
        with suppress(ValueError):
            event = json.loads(line)
            if isinstance(event, dict):
                yield event
