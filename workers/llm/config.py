"""Which model to call, where, and at what price."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from workers.base.addresses import travels_in_clear
from workers.llm.errors import AccessRefused
from workers.llm.meter import bound_card
from workers.llm.replies import Usage

Api = Literal["chat", "responses", "messages"]

_KEY_VARIABLES = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
}


def _checked_url(url: str) -> str:
    if not re.match(r"https?://[^/\s]", url):
        raise ValueError("should start with http:// or https://")
    if "@" in url.split("/")[2]:
        raise ValueError("should hold no password, as it is stored with the run. Use api_key_env.")
    return url.rstrip("/")


def _checked_variable(name: str) -> str:
    # The value is not repeated: it may well be the key itself.
    if name and not name.isidentifier():
        raise ValueError("should be the name of an environment variable, not the key itself")
    return name


Url = Annotated[str, AfterValidator(_checked_url)]
Variable = Annotated[str, AfterValidator(_checked_variable)]
Usd = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(BaseModel):
    """USD per million tokens. Reading and writing the cache cost as much as other input, unless stated."""

    model_config = ConfigDict(extra="forbid")

    input: Usd = 0
    output: Usd = 0
    cached_input: Usd | None = None
    cache_write: Usd | None = None
    # The whole price of a request with more than so many input tokens.
    above: dict[int, "Price"] | None = None

    def cost_of(self, usage: Usage) -> float:
        """For one request."""
        tiers = self.above or {}
        exceeded = [tokens for tokens in tiers if usage.input_tokens > tokens]
        if exceeded:
            return tiers[max(exceeded)].cost_of(usage)
        uncached_tokens = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        cached_input = self.input if self.cached_input is None else self.cached_input
        cache_write = self.input if self.cache_write is None else self.cache_write
        return (
            uncached_tokens * self.input
            + usage.cached_tokens * cached_input
            + usage.cache_write_tokens * cache_write
            + usage.output_tokens * self.output
        ) / 1e6


class ScriptedCall(BaseModel):
    name: str
    arguments: dict[str, Any] = {}


class ScriptedReply(BaseModel):
    content: str = ""
    tool_calls: list[ScriptedCall] = []
    # A regular expression. The reply is for conversations whose system prompt or user messages match it.
    when: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"content": value} if isinstance(value, str) else value

    @field_validator("when")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern


class ModelConfig(BaseModel):
    """Other keys are kept, for providers that are plug-ins."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False)

    provider: str = "openai-compatible"
    model: str = ""
    base_url: Url | None = None
    api_key_env: Variable | None = None
    key_required: bool = True
    # None only in a config that was stored without it, or made by hand. `resolve_model` makes it False.
    allow_plain_http: bool | None = None
    price: Price | None = None
    # Whether the price is the table's, which gives way to a cost that the provider reports.
    is_list_price: bool = False

    max_tokens: int | None = Field(None, gt=0)
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    # "none" shows the model its tools, but lets it call none.
    tool_choice: Literal["auto", "none"] = "auto"
    # A JSON Schema that the reply's text must follow.
    output_schema: dict[str, Any] | None = None
    # Added to each request as it is: seed, reasoning_effort, cache_control and the like.
    extra_body: dict[str, Any] = {}
    timeout_seconds: float = Field(600, gt=0)
    max_retries: int = Field(4, ge=0)

    # Which of OpenAI's two APIs to call. By default the backend's, or the other if the server asks for it.
    api: Literal["chat", "responses"] | None = None
    # False for a server that has a JSON mode, but no json_schema.
    takes_schemas: bool = True

    # What a backend says of itself, for programs that call it on their own.
    backend: str | None = None
    apis: list[Api] | None = None
    messages_url: Url | None = None
    context_window: int | None = Field(None, gt=0)

    # The scripted provider's answers.
    replies: list[ScriptedReply] = []

    @model_validator(mode="before")
    @classmethod
    def _from_params(cls, written: Any) -> Any:
        """Reads back what `as_params` writes, which has the keys `timeout` and `ref` for hermit."""
        if not isinstance(written, Mapping):
            return written
        settings = {key: value for key, value in written.items() if key not in ("timeout", "ref")}
        if "timeout" in written:
            settings["timeout_seconds"] = written["timeout"]
        return settings

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if "api_key" in (self.model_extra or {}):
            raise ValueError("api_key would be stored with the run. Name a variable in api_key_env instead.")
        if self.provider == "openai-compatible" and not self.base_url:
            raise ValueError('needs a base_url, or a provider such as "openai" or "anthropic"')
        if self.provider in ("openai-compatible", *_KEY_VARIABLES) and not self.model:
            raise ValueError("needs the name of a model")
        if self.provider == "scripted" and not self.replies:
            raise ValueError("needs replies, because its provider is scripted")
        if self.provider == "openrouter":
            self.base_url = self.base_url or "https://openrouter.ai/api/v1"
        if "api_key_env" not in self.model_fields_set:
            self.api_key_env = _KEY_VARIABLES.get(self.provider)
        return self

    @property
    def is_free(self) -> bool:
        if self.price is None:
            return self.provider == "scripted"
        return not any(self.price.model_dump().values())

    @property
    def messages_root(self) -> str | None:
        """The address to which clients of the Messages API add /v1/messages."""
        if self.messages_url:
            return self.messages_url
        return self.base_url.removesuffix("/v1") if self.base_url else None

    def api_key(self, environment: Mapping[str, str] | None = None) -> str | None:
        """The key, from this process's variables or else the bound card's. None if the server needs none."""
        if environment is None:
            environment = self._environment_with_key()
        key = environment.get(self.api_key_env or "", "").strip()
        if self.api_key_env and self.key_required and not key:
            raise AccessRefused(f"{self.api_key_env} is not set. It holds the key for {self.model}.")
        if not (key.isascii() and key.isprintable()):
            raise AccessRefused(f"{self.api_key_env} holds characters that no key has. Copy the key again.")
        if not key:
            return None
        if problem := self.plain_http_problem():
            raise AccessRefused(problem)
        return key

    def _environment_with_key(self) -> Mapping[str, str]:
        if not self.api_key_env or self.api_key_env in os.environ:
            return os.environ
        # In a node, only the card has its run's variables.
        card = bound_card()
        return card.environment if card else os.environ

    def plain_http_problem(self) -> str | None:
        exposed = [url for url in (self.base_url, self.messages_url) if url and travels_in_clear(url)]
        if not exposed or self.allow_plain_http is not False:
            return None
        return (
            f"the key in {self.api_key_env} would go to {exposed[0]} unencrypted."
            " Use https, or on a network that you trust, set allow_plain_http: true."
        )

    def cost_of(self, usage: Usage | None, reported_usd: float | None = None) -> float | None:
        """None, never 0, when it is unknown. A price that the user stated wins over a cost that is reported."""
        if reported_usd is not None and (self.price is None or self.is_list_price or usage is None):
            return reported_usd
        if self.is_free:
            return 0.0
        return self.price.cost_of(usage) if self.price and usage else None

    def as_params(self) -> dict[str, Any]:
        """The dictionary that an agent finds as `params["model"]`. hermit's clients and `resolve_model` read it."""
        always: dict[str, Any] = {
            "base_url": None,
            "api_key_env": None,
            "price": None,
            "timeout": self.timeout_seconds,
        }
        if self.backend:
            always["ref"] = f"{self.backend}/{self.model}"
        return always | self.model_dump(mode="json", exclude_none=True, exclude={"timeout_seconds"})
