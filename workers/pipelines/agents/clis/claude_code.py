"""Anthropic's Claude Code as an acting agent."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from dispatch import SandboxNeeds
from workers.llm import ModelConfig, Usage
from workers.llm.errors import is_temporary
from workers.llm.providers import NO_KEY
from workers.llm.resolution import CLI_LOGINS
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents.clis import workspace as layout
from workers.pipelines.agents.clis.base import CliAgent, Invocation
from workers.pipelines.agents.clis.report import CliReport
from workers.pipelines.agents.clis.settings import CliSettings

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


class ClaudeCodeSettings(CliSettings):
    claude_permission_mode: str | None = None


class ClaudeCodeAgent(CliAgent[ClaudeCodeSettings]):
    settings_type = ClaudeCodeSettings
    provider = "claude-code"
    program_name = "claude"
    package = "@anthropic-ai/claude-code"
    api = "messages"
    home_variable = "CLAUDE_CONFIG_DIR"
    login_keys = CLI_LOGINS["claude-code"]
    provider_variables = ("ANTHROPIC_BASE_URL", *_MODEL_VARIABLES, *_PROVIDER_SWITCHES)
    home_name = ".claude"
    login_file = ".credentials.json"
    settings_file = "settings.json"
    own_hosts = ("api.anthropic.com", "platform.claude.com")

    @classmethod
    def params_as_chat_model(cls, has_endpoint: bool) -> dict[str, Any]:
        return {"claude_permission_mode": "dontAsk", "args": ["--tools", "", "--strict-mcp-config"]}

    @classmethod
    def endpoints_in(cls, settings_file: Path) -> list[str]:
        return [json.loads(settings_file.read_bytes()).get("env", {}).get("ANTHROPIC_BASE_URL")]

    @classmethod
    def _add_own_login(cls, needs: SandboxNeeds, home: Path, environment: Mapping[str, str]) -> None:
        super()._add_own_login(needs, home, environment)
        if any(environment.get(name) for name in cls.login_keys):
            return
        # A Console login keeps its key in this file. The rest of it tells of the user's other projects.
        file = Path(environment.get(cls.home_variable) or home) / ".claude.json"
        with suppress(OSError, ValueError, LookupError, TypeError):
            needs.variables["ANTHROPIC_API_KEY"] = str(json.loads(file.read_bytes())["primaryApiKey"])

    def prepare(self, workspace: Path, session: Session | None) -> Invocation:
        mode = self.settings.claude_permission_mode
        allowed = []
        if not mode:
            # Claude Code refuses to bypass permissions for root, who has to rely on the list of allowed tools.
            mode = "dontAsk" if os.geteuid() == 0 else "bypassPermissions"
            allowed = _OWN_TOOLS.split()
        args = ["-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]
        args += ["--settings", json.dumps({"claudeMdExcludes": _instructions_above(workspace)})]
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
        if allowed:
            args += ["--allowedTools", ",".join(allowed)]
        if self.model_id:
            args += ["--model", self.model_id]
        return Invocation([*args, "--permission-mode", mode, *self.settings.args], env)

    def report(self, events: Iterator[dict[str, Any]]) -> CliReport:
        report = CliReport()
        # A reply with several parts comes as several events with the same id.
        usage_by_reply: dict[str, Usage] = {}
        failed_servers: list[str] = []
        kind_of_error = None
        for event in events:
            match event:
                case {"type": "assistant", "error": str(kind)} if not event.get("parent_tool_use_id"):
                    kind_of_error = kind
                case {"type": "system", "subtype": "init", "mcp_servers": servers}:
                    failed_servers = [
                        server["name"]
                        for server in servers
                        if server.get("status") == "failed" and server.get("source") == "dynamic"
                    ]
                case {"type": "assistant", "message": {"id": key, "usage": usage}} if not event.get("error"):
                    usage_by_reply[key] = Usage.from_messages_api(usage)
                    kind_of_error = None
                    _forget_error(report)
                    # A reply's output tokens are counted only in the result, at the end.
                    report.has_unreported_usage = True
                case {"type": "system", "subtype": "api_retry"}:
                    _note_retry(report, event)
                case {"type": "result"}:
                    self._note_cost(report, event)
                    _note_ending(report, event, kind_of_error)
        if failed_servers:
            # Claude Code carries on without the tools, and its answer would be taken for one with the adapter.
            report.answer = None
            report.stopped_by = None
            report.error = f"the tools of {', '.join(failed_servers)} did not start"
        report.model_calls = len(usage_by_reply)
        report.usage = report.usage or _total(usage_by_reply.values())
        return report

    def _note_cost(self, report: CliReport, result: dict[str, Any]) -> None:
        # The result's own `usage` leaves the subagents out.
        by_model = result.get("modelUsage") or {}
        report.usage = _total(map(_model_usage, by_model.values()))
        report.cost_by_model = {model: counts.get("costUSD", 0) for model, counts in by_model.items()}
        if report.usage:
            report.has_unreported_usage = False
        # For a model that is not Anthropic's, Claude Code makes a cost up.
        if not self.model or self.model.backend == "anthropic" or not self.model.base_url:
            report.cost_usd = result.get("total_cost_usd")


def _forget_error(report: CliReport) -> None:
    report.error = ""
    report.http_status = None
    report.is_temporary = False


def _note_retry(report: CliReport, event: dict[str, Any]) -> None:
    """This is the run's error if Claude Code is still retrying when its time runs out."""
    status = event.get("error_status")
    report.http_status = status
    report.error = f"{event.get('error')} (status {status})" if status else "no connection"
    report.is_temporary = not status or is_temporary(status)


def _note_ending(report: CliReport, result: dict[str, Any], kind_of_error: str | None) -> None:
    if result.get("stop_reason") == "refusal":
        report.stopped_by = "refusal"
    elif result.get("stop_reason") == "max_tokens" or result.get("api_error") == "max_output_tokens":
        report.stopped_by = "max_tokens"
    # After an API error the subtype is still "success".
    if not result.get("is_error") and result.get("subtype") == "success":
        report.answer = result.get("result") or ""
        _forget_error(report)
        return
    report.answer = None
    report.http_status = result.get("api_error_status")
    report.error = result.get("result") or "; ".join(result.get("errors") or ()) or str(result.get("subtype"))
    report.is_provider_error = bool(report.http_status or kind_of_error)
    report.refuses_access = kind_of_error in _ACCESS_ERRORS
    report.is_temporary = (
        is_temporary(report.http_status)
        or kind_of_error in _TEMPORARY_ERRORS
        or result.get("api_error") == "connection_failed"
    )


def _model_usage(counts: dict[str, Any]) -> Usage:
    read = counts.get("cacheReadInputTokens", 0)
    written = counts.get("cacheCreationInputTokens", 0)
    return Usage(counts.get("inputTokens", 0) + read + written, counts.get("outputTokens", 0), read, written)


def _total(parts: Iterable[Usage]) -> Usage | None:
    sums = [sum(column) for column in zip(*map(astuple, parts), strict=True)]
    return Usage(*sums) if any(sums) else None


def _instructions_above(workspace: Path) -> list[str]:
    """Claude Code would read these files, which are no part of the task."""
    names = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/**")
    return [str(folder / name) for folder in workspace.parents for name in names]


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
    root = model.messages_root or "https://api.anthropic.com"
    key = model.api_key() or NO_KEY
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
