"""A model's conversation with tools. Each message is stored once, as it happens, so that it can resume anywhere."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Required, TypedDict

from workers.llm.meter import bound_card
from workers.llm.replies import LanguageModel, RequestedTool, ToolSpec

_OUT_OF_TOOL_CALLS = {"ok": False, "error": "the budget of tool calls is spent"}


class Step(TypedDict, total=False):
    """One message of the conversation, and what is known about it besides."""

    message: Required[dict[str, Any]]

    # For a reply of the model's. `malformed` has each tool call's `malformed_arguments`, which the message lacks.
    malformed: list[str | None]
    stopped_by: str | None
    seconds: float
    output_tokens: int
    # These two are None if the provider did not say.
    tokens: int | None
    cost_usd: float | None

    # For a tool's result that was longer than `tool_result_chars`.
    was_cut: bool


class StepLog(Protocol):
    """Where a conversation is kept. It begins with the user's question, and only ever grows."""

    @property
    def steps(self) -> Sequence[Step]: ...

    def append(self, step: Step) -> None: ...


class Toolbox(Protocol):
    def specs(self) -> Sequence[ToolSpec]: ...

    def answer(self, call: RequestedTool) -> Any:
        """The result for the model, as text or a JSON value. An error that it raises ends the loop."""


@dataclass(frozen=True)
class LoopLimits:
    max_turns: int
    max_tool_calls: int | None = None
    # For all replies together.
    max_output_tokens: int | None = None
    tool_result_chars: int | None = None


@dataclass
class ToolLoop:
    """It keeps no progress of its own: all that it does next follows from the steps in its log."""

    log: StepLog
    tools: Toolbox
    system_prompt: str
    limits: LoopLimits

    def __post_init__(self) -> None:
        self._specs = self.tools.specs()

    def finish(self, model: LanguageModel) -> None:
        """Go on from the last step until the model answers without a tool call, or a limit is reached."""
        if self._was_reminded:
            return
        self._answer_calls()
        while self.ending is None:
            self._ask(model)
            self._answer_calls()

    def remind(self, model: LanguageModel, reminder: str) -> None:
        """After `finish`, ask for one last reply, whose tool calls are not run. A second call does nothing."""
        if not self._was_reminded:
            self.log.append({"message": {"role": "user", "content": reminder}})
        if self._final_reply is None:
            self._ask(model)

    # Where the conversation stands

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [step["message"] for step in self.log.steps]

    @property
    def ending(self) -> str | None:
        """Why the loop is over: "finished", the last reply's `stopped_by`, or a limit's name. None if it is not."""
        if reply := self._final_reply:
            return reply.get("stopped_by") or "finished"
        limits = self.limits
        if limits.max_tool_calls is not None and self.tool_calls >= limits.max_tool_calls:
            return "max_tool_calls"
        if limits.max_output_tokens is not None and self.output_tokens >= limits.max_output_tokens:
            return "max_output_tokens"
        return "max_turns" if self.turns >= limits.max_turns else None

    @property
    def answer(self) -> str | None:
        """The text of the reply that ended the loop. None if a limit ended it."""
        reply = self._final_reply
        return reply["message"]["content"] if reply else None

    @property
    def turns(self) -> int:
        return len(self._steps_of("assistant"))

    @property
    def tool_calls(self) -> int:
        """How many were run. Those beyond the limit get only an error as their result."""
        answered = len(self._steps_of("tool"))
        limit = self.limits.max_tool_calls
        return answered if limit is None else min(answered, limit)

    @property
    def tool_results_cut(self) -> int:
        return sum(step.get("was_cut", False) for step in self.log.steps)

    @property
    def model_seconds(self) -> float:
        return sum(step.get("seconds", 0.0) for step in self.log.steps)

    @property
    def output_tokens(self) -> int:
        return sum(step.get("output_tokens", 0) for step in self.log.steps)

    @property
    def tokens(self) -> int | None:
        """None if any reply's usage is unknown."""
        counts = [step.get("tokens", 0) for step in self.log.steps]
        return None if None in counts else sum(filter(None, counts))

    @property
    def cost_usd(self) -> float | None:
        """None if any reply's cost is unknown."""
        costs = [step.get("cost_usd", 0.0) for step in self.log.steps]
        return None if None in costs else sum(filter(None, costs), 0.0)

    def _steps_of(self, role: str) -> list[Step]:
        return [step for step in self.log.steps if step["message"]["role"] == role]

    @property
    def _was_reminded(self) -> bool:
        return len(self._steps_of("user")) > 1

    @property
    def _final_reply(self) -> Step | None:
        last = self.log.steps[-1]
        if last["message"]["role"] != "assistant":
            return None
        awaits_tools = last["message"].get("tool_calls") and not self._was_reminded
        return None if awaits_tools else last

    # Taking a step

    def _ask(self, model: LanguageModel) -> None:
        started = time.monotonic()
        reply = model.complete(self.messages, self._specs, self.system_prompt)
        step = Step(
            message=reply.message,
            malformed=[call.malformed_arguments for call in reply.tool_calls],
            stopped_by=reply.stopped_by,
            seconds=time.monotonic() - started,
            output_tokens=reply.usage.output_tokens if reply.usage else 0,
            tokens=reply.usage.total_tokens if reply.usage else None,
            cost_usd=reply.cost_usd,
        )
        self.log.append(step)

    def _answer_calls(self) -> None:
        limit = self.limits.max_tool_calls
        for call in self._unanswered_calls():
            is_allowed = limit is None or self.tool_calls < limit
            result = self.tools.answer(call) if is_allowed else _OUT_OF_TOOL_CALLS
            self.log.append(self._result_step(call, result))

    def _unanswered_calls(self) -> list[RequestedTool]:
        """The last reply's calls are answered in order, so each step that follows it has answered one."""
        for answered, step in enumerate(reversed(self.log.steps)):
            if step["message"]["role"] == "assistant":
                return _calls_in(step)[answered:]
        return []

    def _result_step(self, call: RequestedTool, result: Any) -> Step:
        message = call.answer(result)
        text = message["content"]
        limit = self.limits.tool_result_chars
        if limit is None or len(text) <= limit:
            return {"message": message}
        shown = f"the first {limit:,} of {len(text):,} characters"
        if card := bound_card():
            card.log(f"{call.name}: the model gets {shown} (tool_result_chars)")
        # A model that is not told of the cut would take the first part of the result for all of it.
        return {"message": call.answer(f"{text[:limit]}\n[Cut: these are {shown}.]"), "was_cut": True}


def _calls_in(reply: Step) -> list[RequestedTool]:
    calls = map(RequestedTool.from_chat, reply["message"].get("tool_calls", ()))
    return [
        replace(call, malformed_arguments=malformed)
        for call, malformed in zip(calls, reply["malformed"], strict=True)
    ]
