"""Anthropic's Claude Code as an acting agent."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

from workers.llm import ModelConfig, Usage
from workers.llm.errors import is_temporary
from workers.llm.providers import NO_KEY
from workers.llm.resolving import CLI_LOGINS
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents import workspace as layout
from workers.pipelines.agents.cli import CliAgent, Launch, Report

_TOOL_START_MS = 120_000
_OWN_TOOLS = "Agent Bash Edit Glob Grep NotebookEdit Read Skill WebFetch WebSearch Write"
# Background work and subagents would otherwise ask the endpoint for models that it does not have.
_MODEL_VARIABLES = [
    "ANTHROPIC_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU")),
]
# Each sends the requests to another cloud, whatever the endpoint and the key.
_PROVIDER_SWITCHES = [
    f"CLAUDE_CODE_USE_{cloud}"
    for cloud in ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
]
# The `error` of an assistant event. A missing login has no HTTP status.
_ACCESS_ERRORS = ("authentication_failed", "billing_error", "model_not_found")
_TEMPORARY_ERRORS = ("rate_limit", "server_error")


class ClaudeCodeAgent(CliAgent):
    backend = "claude"
    package = "@anthropic-ai/claude-code"
    home_variable = "CLAUDE_CONFIG_DIR"
    login_variables = (
        *CLI_LOGINS["claude-code"],
        "ANTHROPIC_BASE_URL",
        *_MODEL_VARIABLES,
        *_PROVIDER_SWITCHES,
    )

    def launch(self, workspace: Path, session: Session | None) -> Launch:
        # Claude Code refuses to bypass permissions for root, who gets a list of allowed tools instead.
        mode = self.settings.claude_permission_mode or (
            "dontAsk" if os.geteuid() == 0 else "bypassPermissions"
        )
        allowed = [] if self.settings.claude_permission_mode else _OWN_TOOLS.split()
        args = ["-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]
        # Instructions in the folders above the workspace are no part of the task.
        above = [
            str(folder / name)
            for folder in workspace.parents
            for name in ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/**")
        ]
        args += ["--settings", json.dumps({"claudeMdExcludes": above})]
        env = {
            "DISABLE_AUTOUPDATER": "1",
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
            "MCP_TIMEOUT": str(_TOOL_START_MS),
        }
        if self.model:
            args += ["--setting-sources", "project,local"]
            env |= _endpoint(self.model)
        if session:
            _deploy(session, workspace)
        if session and session.tools:
            name = layout.server_name(session)
            # Otherwise the model is shown the tools only if it searches for them.
            server = {**layout.tool_server(session, workspace), "alwaysLoad": True}
            args += ["--mcp-config", json.dumps({"mcpServers": {name: server}})]
            allowed.append(f"mcp__{name}")
        args += ["--allowedTools", ",".join(allowed)] if allowed else []
        args += ["--model", self.model_id] if self.model_id else []
        return Launch([*args, "--permission-mode", mode, *self.settings.args], env)

    def report(self, events: Iterator[dict[str, Any]]) -> Report:
        report = Report()
        # A reply with several parts is several events.
        replies: dict[str, Usage] = {}
        missing: list[str] = []
        kind_of_error = None
        for event in events:
            match event:
                case {"type": "assistant", "error": str(kind)} if not event.get("parent_tool_use_id"):
                    kind_of_error = kind
                case {"type": "system", "subtype": "init", "mcp_servers": servers}:
                    # Claude Code carries on without them, which would pass for a run with the adapter.
                    missing = [
                        each["name"]
                        for each in servers
                        if each.get("status") == "failed" and each.get("source") == "dynamic"
                    ]
                case {"type": "assistant", "message": {"id": key, "usage": usage}} if not event.get("error"):
                    replies[key] = Usage.from_messages_api(usage)
                    report.http_status = kind_of_error = None
                    # A reply's output tokens are counted only in the result.
                    report.error, report.is_temporary, report.used_more = "", False, True
                case {"type": "system", "subtype": "api_retry"}:
                    status = report.http_status = event.get("error_status")
                    report.error = f"{event.get('error')} (status {status})" if status else "no connection"
                    report.is_temporary = not status or is_temporary(status)
                case {"type": "result"}:
                    self._conclude(report, event, kind_of_error)
        if missing:
            report.stopped_by = None
            report.answer, report.error = None, f"the tools of {', '.join(missing)} did not start"
        report.model_calls = len(replies)
        report.usage = report.usage or _total(replies.values())
        return report

    def _conclude(self, report: Report, result: dict[str, Any], kind_of_error: str | None) -> None:
        # The result's own `usage` leaves the subagents out.
        report.usage = _total(map(_model_usage, (result.get("modelUsage") or {}).values()))
        report.used_more = report.used_more and not report.usage
        # For a model that it does not know, Claude Code makes a figure up.
        if not self.model or self.model.backend == "anthropic" or not self.model.base_url:
            report.cost_usd = result.get("total_cost_usd")
        if result.get("stop_reason") == "refusal":
            report.stopped_by = "refusal"
        elif result.get("stop_reason") == "max_tokens" or result.get("api_error") == "max_output_tokens":
            report.stopped_by = "max_tokens"
        # After an API error the subtype is still "success".
        if not result.get("is_error") and result.get("subtype") == "success":
            report.answer, report.error, report.is_temporary = result.get("result") or "", "", False
            report.http_status = None
            return
        report.answer, report.http_status = None, result.get("api_error_status")
        report.error = (
            result.get("result") or "; ".join(result.get("errors") or ()) or str(result.get("subtype"))
        )
        report.is_the_providers = bool(report.http_status or kind_of_error)
        report.refuses_access = kind_of_error in _ACCESS_ERRORS
        report.is_temporary = (
            is_temporary(report.http_status)
            or kind_of_error in _TEMPORARY_ERRORS
            or result.get("api_error") == "connection_failed"
        )


def _model_usage(counts: dict[str, Any]) -> Usage:
    read, written = counts.get("cacheReadInputTokens", 0), counts.get("cacheCreationInputTokens", 0)
    return Usage(counts.get("inputTokens", 0) + read + written, counts.get("outputTokens", 0), read, written)


def _total(parts: Iterable[Usage]) -> Usage | None:
    sums = [sum(column) for column in zip(*map(astuple, parts), strict=True)]
    return Usage(*sums) if any(sums) else None


def _deploy(session: Session, workspace: Path) -> None:
    subagents = layout.subagents(session, "-")
    layout.add_context(workspace / "CLAUDE.md", session, layout.renaming_note(subagents))
    layout.copy_in(session.skills(), workspace / ".claude" / "skills")
    for name, agent in subagents.items():
        file = workspace / ".claude" / "agents" / f"{name}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        description = json.dumps(agent["description"], ensure_ascii=False)
        file.write_text(
            f"---\nname: {name}\ndescription: {description}\n---\n\n{agent['body']}", encoding="utf-8"
        )


def _endpoint(model: ModelConfig) -> dict[str, str]:
    root, key = model.messages_root or "https://api.anthropic.com", model.api_key() or NO_KEY
    # Anthropic takes its keys in x-api-key, and compatible servers take a bearer token. The other variable is
    # emptied, so that a key which the node has for something else is not sent.
    is_anthropic = model.provider == "anthropic"
    env = dict.fromkeys(_MODEL_VARIABLES, model.model) | {
        "ANTHROPIC_BASE_URL": root,
        "ANTHROPIC_API_KEY": key if is_anthropic else "",
        "ANTHROPIC_AUTH_TOKEN": "" if is_anthropic else key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    env |= dict.fromkeys([*_PROVIDER_SWITCHES, "CLAUDE_CODE_OAUTH_TOKEN"], "")
    if model.context_window:
        env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(model.context_window)
    return env
