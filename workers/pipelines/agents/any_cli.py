"""The agent named "cli", whose `backend` setting says which of the two it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workers.pipelines.agents.base import Agent
from workers.pipelines.agents.claude_code import ClaudeCodeAgent
from workers.pipelines.agents.codex import CodexAgent
from workers.pipelines.types import RunOutput


class AnyCliAgent(Agent):
    def __init__(self, params: Mapping[str, Any], base: str | Path) -> None:
        super().__init__(params, base)
        self.chosen = (CodexAgent if params.get("backend", "codex") == "codex" else ClaudeCodeAgent)(
            params, base
        )

    def problems(self) -> list[str]:
        return self.chosen.problems()

    def run(self, task: dict[str, Any], adapter: Path | None) -> RunOutput:
        return self.chosen.run(task, adapter)
