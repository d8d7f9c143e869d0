"""OpenAI's Codex CLI as an acting agent."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from workers.llm import ModelConfig, Usage
from workers.llm.errors import is_passing
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents import workspace as layout
from workers.pipelines.agents.cli import CliAgent, Launch, Report

_TOOL_START_SECONDS = 120
# Codex reports a failure only in words.
_STATUS = re.compile(r"\bstatus:? (\d{3})\b")
_PASSING = re.compile(
    r"stream disconnected|error sending request|waiting for network|timed out|high demand|at capacity|usage limit",
    re.IGNORECASE,
)


class CodexAgent(CliAgent):
    backend = "codex"
    package = "@openai/codex"

    def launch(self, workspace: Path, session: Session | None) -> Launch:
        args = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "-C", str(workspace)]
        args += ["-s", self.settings.codex_sandbox, *(["-m", self.model_id] if self.model_id else [])]
        # The workspace is the whole project: instructions in the folders above it are no part of the task.
        config: dict[str, Any] = {"project_root_markers": [], "check_for_update_on_startup": False}
        if self.model:
            args.append("--ignore-user-config")
            config |= _provider(self.model)
        if session:
            config |= self._deploy(session, workspace)
        # As arguments, because Codex ignores the config.toml of a workspace that nobody has marked as trusted.
        overrides = [word for key, value in config.items() for word in ("-c", f"{key}={toml(value)}")]
        return Launch([*args, *overrides, *self.settings.args, "-"])

    def _deploy(self, session: Session, workspace: Path) -> dict[str, Any]:
        config: dict[str, Any] = {}
        subagents = layout.subagents(session, "_")
        layout.add_context(workspace / "AGENTS.md", session, layout.renaming_note(subagents))
        # Codex silently cuts its instructions at 32 KiB.
        config["project_doc_max_bytes"] = max((workspace / "AGENTS.md").stat().st_size, 32 * 1024)
        layout.copy_in(session.skills(), workspace / ".codex" / "skills")
        for name, agent in subagents.items():
            file = workspace / ".codex" / "agents" / f"{name}.toml"
            file.parent.mkdir(parents=True, exist_ok=True)
            role = {
                "name": name,
                "description": agent["description"],
                "developer_instructions": agent["body"],
            }
            file.write_text(
                "".join(f"{key} = {toml(value)}\n" for key, value in role.items()), encoding="utf-8"
            )
            config[f"agents.{name}"] = {"description": agent["description"], "config_file": str(file)}
        if session.tools:
            config[f"mcp_servers.{layout.server_name(session)}"] = layout.tool_server(session, workspace) | {
                # Otherwise the tools would get only a few variables, and so none of their keys.
                "env_vars": sorted({*os.environ, *self.settings.env}),
                "required": True,
                "default_tools_approval_mode": "approve",
                "startup_timeout_sec": _TOOL_START_SECONDS,
                "tool_timeout_sec": self.settings.timeout_s,
            }
        return config

    def report(self, events: Iterator[dict[str, Any]]) -> Report:
        report, last_message = Report(), ""
        for event in events:
            match event:
                case {"type": "item.started" | "item.completed", "item": item} if item.get("type") != "error":
                    # Codex counts tokens only at the end of a run that succeeds.
                    report.error, report.used_more = "", True
                    if item.get("type") == "agent_message":
                        last_message = item.get("text") or ""
                case {"type": "turn.completed", "usage": usage}:
                    report.answer, report.error, report.used_more = last_message, "", False
                    counts = (
                        "input_tokens",
                        "output_tokens",
                        "cached_input_tokens",
                        "cache_write_input_tokens",
                    )
                    report.usage = Usage(*(usage.get(name) or 0 for name in counts))
                case {"type": "turn.failed", "error": {"message": message}} | {
                    "type": "error",
                    "message": message,
                }:
                    report.answer, report.error = None, message
        if status := _STATUS.search(report.error):
            report.http_status = int(status[1])
        report.is_passing = is_passing(report.http_status) if status else bool(_PASSING.search(report.error))
        return report


def _provider(model: ModelConfig) -> dict[str, Any]:
    provider = {
        "name": model.backend or "dispatch",
        "base_url": model.base_url or "https://api.openai.com/v1",
        "wire_api": "responses",
    }
    if model.api_key():
        provider["env_key"] = str(model.api_key_env)
    config: dict[str, Any] = {"model_provider": "dispatch", "model_providers.dispatch": provider}
    if model.context_window:
        config["model_context_window"] = model.context_window
    if model.provider != "openai":
        # Only OpenAI hosts that tool.
        config |= {"web_search": "disabled", "analytics.enabled": False}
    return config


def toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"
    # JSON's scalars and lists of them are TOML too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
