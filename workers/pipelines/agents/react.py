"""The react agent: a model's tool loop over the task's tools and the adapter's."""

import json
import os
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from dispatch import BadInput, describe_exception, digest, unknown_name
from workers.base.async_calls import awaited
from workers.llm import ModelConfig, RequestedTool, current_meter, make_model, model_problems
from workers.llm.models import preloads_of
from workers.llm.replies import ToolSpec
from workers.llm.resolution import CLI_LOGINS
from workers.llm.tool_loop import LoopLimits, ToolLoop
from workers.pipelines.adapters.calls import result_or_error
from workers.pipelines.adapters.code import call_with
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents import prompts
from workers.pipelines.agents.agent_check import AgentCheck
from workers.pipelines.agents.base import file_prefix
from workers.pipelines.agents.registry import AgentSettings, Prompt, RegisteredAgent
from workers.pipelines.agents.shell import shell_tool
from workers.pipelines.agents.step_log import CardStepLog
from workers.pipelines.agents.tools import MARK, load_tools
from workers.pipelines.types import RunOutput

if TYPE_CHECKING:
    from dispatch.containers import Container

_MAX_TOKENS = 16_384


class ReactSettings(AgentSettings):
    """docs/reference/agents.md explains each."""

    user: Prompt = None
    tools: str | None = None
    max_turns: int = Field(24, gt=0)
    # By default the model's own setting, or else _MAX_TOKENS.
    max_tokens: int | None = Field(None, gt=0)
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    max_output_tokens: int | None = Field(None, ge=0)
    tool_result_chars: int = Field(24_000, gt=0)
    answer_tag: str | None = None


class ReactAgent(RegisteredAgent[ReactSettings]):
    settings_type = ReactSettings
    message_setting = "user"
    system_setting = "prompt"
    needs_endpoint = True
    is_fully_metered = True

    def __init__(
        self, params: Mapping[str, Any] | None = None, base: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(params, base)
        settings = self.settings
        model = ModelConfig.model_validate(settings.model)
        sampling = settings.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        max_tokens = settings.max_tokens or model.max_tokens or _MAX_TOKENS
        self.model = model.model_copy(update=sampling | {"max_tokens": max_tokens})
        self.prompt = prompts.text_or_file(settings.prompt or "", self.base)
        self.user = prompts.text_or_file(settings.user or "", self.base)
        self.task_tools = _task_tools(settings.tools, self.base) if settings.tools else {}

    @classmethod
    def preflight(cls, settings: ReactSettings, check: AgentCheck) -> None:
        model = check.model
        if not settings.model:
            check.problem('is required, as in "openai/gpt-5-mini"', "model")
        check.prepared.paid = not (model and model.is_free)
        if model and model.provider in CLI_LOGINS:
            for key in settings.model_dump(include={"max_tokens", "temperature", "top_p"}, exclude_none=True):
                check.problem(f"cannot be passed to {model.provider}. Remove it.", key)
        if settings.tools:
            _ship_tools(settings.tools, check)

    @classmethod
    def preloads(cls, params: Mapping[str, Any]) -> list[str]:
        return [*super().preloads(params), *preloads_of(ModelConfig.model_validate(params["model"]))]

    @classmethod
    def has_task_tools(cls, params: Mapping[str, Any]) -> bool:
        return bool(params.get("tools"))

    def problems(self) -> list[str]:
        return model_problems(self.model)

    def run(
        self, task: dict[str, Any], adapter: Path | None, container: "Container | None" = None
    ) -> RunOutput:
        started = time.monotonic()
        task_tools = dict(self.task_tools)
        if container:
            task_tools.setdefault("shell", shell_tool(container, self.settings.tool_result_chars))
        with self.session(adapter) or nullcontext() as session:
            system_prompt = prompts.system_prompt(self.prompt, session.context() if session else "", task)
            question = prompts.question(task, self.user, "user")
            tools = _ReactTools(task_tools, task, session)
            key = digest([system_prompt, question, tools.names])
            # A call that resumes has a new container, without what the earlier steps did.
            steps = CardStepLog(None if container else current_meter().card, key, question)
            loop = ToolLoop(steps, tools, system_prompt, self._limits())
            trace_file = self.log_dir() / f"{file_prefix(task)}{secrets.token_hex(4)}.json"
            try:
                self._finish(loop)
            finally:
                self._write_trace(trace_file, loop, task, adapter)
            steps.close()
        return _run_output(loop, trace_file, time.monotonic() - started)

    def _limits(self) -> LoopLimits:
        return LoopLimits(
            max_turns=self.settings.max_turns,
            # In the setting, zero means no limit.
            max_output_tokens=self.settings.max_output_tokens or None,
            tool_result_chars=self.settings.tool_result_chars,
        )

    def _finish(self, loop: ToolLoop) -> None:
        if loop.turns:
            # The loop has resumed, and its earlier turns are part of what this run costs.
            current_meter().count(loop.cost_usd, loop.tokens or 0)
        loop.finish(make_model(self.model))
        tag = self.settings.answer_tag
        if not tag or loop.ending == "refusal" or f"<{tag}>".lower() in (loop.answer or "").lower():
            return
        # The tools stay declared, because the signatures of the model's thinking cover them.
        model = make_model(self.model.model_copy(update={"tool_choice": "none"}))
        # The wording is hermit's, so that scores can be compared.
        loop.remind(model, f"Stop using tools. Give your final answer now inside <{tag}>...</{tag}>.")

    def _write_trace(self, file: Path, loop: ToolLoop, task: dict[str, Any], adapter: Path | None) -> None:
        trace = {
            "task": task.get("id"),
            "model": self.model.model,
            "adapter": str(adapter) if adapter else None,
            "messages": _transcript(loop),
        }
        file.write_text(
            json.dumps(trace, ensure_ascii=False, indent=1), encoding="utf-8", errors="backslashreplace"
        )


class _ReactTools:
    """The task's tools and the adapter's. If both have one of the same name, the task's is used."""

    def __init__(
        self, task_tools: Mapping[str, Callable[..., Any]], task: dict[str, Any], session: Session | None
    ) -> None:
        self._task_tools = task_tools
        self._task = task
        self._session = session
        self._specs = {name: getattr(function, MARK) for name, function in task_tools.items()}
        if session:
            for spec in session.tool_specs():
                self._specs.setdefault(spec["function"]["name"], spec["function"])

    @property
    def names(self) -> list[str]:
        return list(self._specs)

    def specs(self) -> list[ToolSpec]:
        return list(self._specs.values())

    def answer(self, call: RequestedTool) -> str:
        return result_or_error(call, lambda: self._run(call))

    def _run(self, call: RequestedTool) -> str:
        if call.name in self._task_tools:
            result = call_with(self._task_tools[call.name], call.arguments, _task=self._task)
            return json.dumps(awaited(result), ensure_ascii=False)
        if self._session and self._session.has_tool(call.name):
            return self._session.text(self._session.call(call.name, call.arguments))
        raise ValueError(unknown_name("tool", call.name, self._specs))


def _ship_tools(source: str, check: AgentCheck) -> None:
    if source.endswith(".py"):
        check.prepared.params["tools"] = check.ship(source, "tools", code=True)
        return
    # A module that is not beside the config is one that the nodes have installed.
    package = check.base / source.partition(".")[0]
    if package.is_dir() or package.with_suffix(".py").is_file():
        check.prepared.code.append(check.base)


def _task_tools(source: str, base: Path) -> dict[str, Callable[..., Any]]:
    try:
        return load_tools(source, base)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"{source} cannot be loaded: {describe_exception(error)}") from error


def _transcript(loop: ToolLoop) -> list[dict[str, Any]]:
    return [{"role": "system", "content": loop.system_prompt}, *loop.messages]


def _run_output(loop: ToolLoop, trace_file: Path, wall_s: float) -> RunOutput:
    extra: dict[str, Any] = {"turns": loop.turns, "tool_calls": loop.tool_calls}
    if loop.tool_results_cut:
        extra["tool_results_cut"] = loop.tool_results_cut
    if loop.ending != "finished":
        extra["stopped_by"] = loop.ending
    speed = loop.output_tokens / loop.model_seconds if loop.model_seconds else 0
    return RunOutput(
        output=loop.answer or "",
        log=trace_file,
        cost_usd=loop.cost_usd,
        wall_s=wall_s,
        api_speed={"output_tokens_per_s": round(speed, 1) or None, "model_calls": loop.turns},
        messages=_transcript(loop),
        tokens=loop.tokens,
        extra=extra,
    )
