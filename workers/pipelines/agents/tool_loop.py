"""A conversation with tools that can be taken up again, on any node, after any of its steps."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dispatch import digest, unknown_name
from workers.llm import LanguageModel, ModelConfig, RequestedTool, current_meter, make_model
from workers.pipelines.adapters.calls import result_of
from workers.pipelines.agents.settings import ReactSettings
from workers.pipelines.types import RunOutput


@dataclass(frozen=True)
class Tool:
    spec: Mapping[str, Any]
    run: Callable[[dict[str, Any]], str]


@dataclass
class _Progress:
    """All that a checkpoint holds."""

    messages: list[dict[str, Any]] = field(default_factory=list)
    # The last reply's calls that have no result yet.
    pending: list[dict[str, Any]] = field(default_factory=list)
    answer: str | None = None
    # That of the last reply.
    stopped_by: str | None = None
    asked_for_tag: bool = False
    turns: int = 0
    tool_calls: int = 0
    tool_results_cut: int = 0
    output_tokens: int = 0
    model_seconds: float = 0.0
    # Each becomes None for good once a reply leaves it unknown.
    tokens: int | None = 0
    cost_usd: float | None = 0.0


class ToolLoop:
    def __init__(
        self,
        model: ModelConfig,
        tools: Mapping[str, Tool],
        settings: ReactSettings,
        system: str,
        question: str,
    ) -> None:
        self._model, self._tools, self._settings, self._system = model, tools, settings, system
        self._question = {"role": "user", "content": question}
        self._meter = current_meter()
        self._key = digest([system, question, list(tools)])
        self._progress = self._resumed()

    @property
    def transcript(self) -> list[dict[str, Any]]:
        return [{"role": "system", "content": self._system}, self._question, *self._progress.messages]

    def finish(self) -> None:
        progress, model = self._progress, make_model(self._model)
        self._call_tools()
        while progress.answer is None and not self._limit_reached():
            self._ask(model)
            self._call_tools()
        if self._lacks_tag():
            tag = self._settings.answer_tag
            # As hermit words it, so that scores can be compared.
            reminder = f"Stop using tools. Give your final answer now inside <{tag}>...</{tag}>."
            progress.messages.append({"role": "user", "content": reminder})
            progress.asked_for_tag = True
            # The tools stay declared, because the signatures of the model's thinking cover them.
            self._ask(make_model(self._model.model_copy(update={"tool_choice": "none"})))
        if card := self._meter.card:
            # Another loop on this card, even with the same question, starts afresh.
            card.checkpointed = None

    def output(self) -> RunOutput:
        progress = self._progress
        speed = progress.output_tokens / progress.model_seconds if progress.model_seconds else 0
        extra: dict[str, Any] = {"turns": progress.turns, "tool_calls": progress.tool_calls}
        if progress.tool_results_cut:
            extra["tool_results_cut"] = progress.tool_results_cut
        if stopped_by := (self._limit_reached() if progress.answer is None else progress.stopped_by):
            extra["stopped_by"] = stopped_by
        return RunOutput(
            output=progress.answer or "",
            cost_usd=progress.cost_usd,
            api_speed={"output_tokens_per_s": round(speed, 1) or None, "model_calls": progress.turns},
            messages=self.transcript,
            tokens=progress.tokens,
            extra=extra,
        )

    def _lacks_tag(self) -> bool:
        progress, tag = self._progress, self._settings.answer_tag
        if not tag or progress.asked_for_tag or progress.stopped_by == "refusal":
            return False
        return f"<{tag}>".lower() not in (progress.answer or "").lower()

    def _limit_reached(self) -> str | None:
        if 0 < (self._settings.max_output_tokens or 0) <= self._progress.output_tokens:
            return "max_output_tokens"
        return "max_turns" if self._progress.turns >= self._settings.max_turns else None

    def _ask(self, model: LanguageModel) -> None:
        progress, started = self._progress, time.monotonic()
        tools = [tool.spec for tool in self._tools.values()]
        reply = model.complete([self._question, *progress.messages], tools, self._system)
        progress.model_seconds += time.monotonic() - started
        progress.turns += 1
        progress.output_tokens += reply.usage.output_tokens if reply.usage else 0
        progress.tokens = _sum(progress.tokens, reply.usage and reply.usage.total_tokens)
        progress.cost_usd = _sum(progress.cost_usd, reply.cost_usd)
        progress.messages.append(reply.message)
        progress.stopped_by = reply.stopped_by
        if reply.tool_calls and not progress.asked_for_tag:
            progress.pending = [vars(call) for call in reply.tool_calls]
        else:
            progress.answer = reply.content
        self._checkpoint()

    def _call_tools(self) -> None:
        progress = self._progress
        while progress.pending:
            call = RequestedTool(**progress.pending[0])
            result = result_of(call, partial(self._run, call))
            progress.messages.append(call.answer(self._within_limit(call, result)))
            progress.pending.pop(0)
            progress.tool_calls += 1
            self._checkpoint()

    def _within_limit(self, call: RequestedTool, result: str) -> str:
        """A model that is not told of a cut takes the first part of a result for all of it."""
        limit = self._settings.tool_result_chars
        if len(result) <= limit:
            return result
        self._progress.tool_results_cut += 1
        shown = f"the first {limit:,} of {len(result):,} characters"
        if card := self._meter.card:
            card.log(f"{call.name}: the model gets {shown} (tool_result_chars)")
        return f"{result[:limit]}\n[Cut: these are {shown}.]"

    def _run(self, call: RequestedTool) -> str:
        if call.name not in self._tools:
            raise ValueError(unknown_name("tool", call.name, self._tools))
        return self._tools[call.name].run(call.arguments)

    def _checkpoint(self) -> None:
        if card := self._meter.card:
            card.checkpoint({"tool_loop": self._key, "progress": vars(self._progress)})

    def _resumed(self) -> _Progress:
        saved = self._meter.card and self._meter.card.checkpointed
        if not isinstance(saved, dict) or saved.get("tool_loop") != self._key:
            return _Progress()
        progress = _Progress(**saved["progress"])
        self._meter.count(progress.cost_usd, progress.tokens or 0)
        return progress


def _sum(total: Any, more: Any) -> Any:
    return None if total is None or more is None else total + more
