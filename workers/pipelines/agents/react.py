"""The react agent: a model's tool loop over the task's tools and the adapter's."""

import json
import os
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from workers.base.awaiting import awaited
from workers.llm import ModelConfig, model_problems
from workers.pipelines.adapters.code import call_with
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents import prompts
from workers.pipelines.agents.base import Agent, file_prefix
from workers.pipelines.agents.settings import ReactSettings
from workers.pipelines.agents.tool_loop import Tool, ToolLoop
from workers.pipelines.agents.tools import MARK, load_tools
from workers.pipelines.types import RunOutput

_MAX_TOKENS = 16_384


class ReactAgent(Agent):
    """`params` are those that `preflight_agent` has prepared."""

    def __init__(
        self, params: Mapping[str, Any] | None = None, base: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(params, base)
        self.settings = settings = ReactSettings.model_validate(self.params)
        model = ModelConfig.model_validate(settings.model)
        sampling = settings.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        max_tokens = settings.max_tokens or model.max_tokens or _MAX_TOKENS
        self.model = model.model_copy(update=sampling | {"max_tokens": max_tokens})
        self.prompt = prompts.text_or_file(settings.prompt or "", self.base)
        self.user = prompts.text_or_file(settings.user or "", self.base)
        self.task_tools = load_tools(settings.tools, self.base) if settings.tools else {}

    def problems(self) -> list[str]:
        """What keeps this machine from running it."""
        return model_problems(self.model)

    def run(self, task: dict[str, Any], adapter: Path | None) -> RunOutput:
        started = time.monotonic()
        with self.session(adapter) or nullcontext() as session:
            system = prompts.system_prompt(self.prompt, session.context() if session else "", task)
            question = prompts.question(task, self.user, "user")
            loop = ToolLoop(self.model, self._tools(task, session), self.settings, system, question)
            log = self.log_dir() / f"{file_prefix(task)}{secrets.token_hex(4)}.json"
            about = {"task": task.get("id"), "model": self.model.model, "adapter": adapter and str(adapter)}
            try:
                loop.finish()
            finally:
                trace = json.dumps(about | {"messages": loop.transcript}, ensure_ascii=False, indent=1)
                log.write_text(trace, encoding="utf-8", errors="backslashreplace")
        return replace(loop.output(), log=log, wall_s=time.monotonic() - started)

    def _tools(self, task: dict[str, Any], session: Session | None) -> dict[str, Tool]:
        tools = {
            name: Tool(getattr(function, MARK), partial(_call_task_tool, function, task))
            for name, function in self.task_tools.items()
        }
        if session:
            for spec in (each["function"] for each in session.tool_specs()):
                tools.setdefault(spec["name"], Tool(spec, partial(_call_adapter_tool, session, spec["name"])))
        return tools


def _call_task_tool(function: Callable[..., Any], task: dict[str, Any], arguments: dict[str, Any]) -> str:
    return json.dumps(awaited(call_with(function, arguments, _task=task)), ensure_ascii=False)


def _call_adapter_tool(session: Session, name: str, arguments: dict[str, Any]) -> str:
    return session.text(session.call(name, arguments))
