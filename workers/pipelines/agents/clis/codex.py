"""OpenAI's Codex CLI as an acting agent."""

import json
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from dispatch import Retryable, base_environment
from dispatch.programs import run_program
from workers.llm import ModelConfig, Usage
from workers.llm.errors import is_filtered, is_temporary
from workers.llm.resolution import CLI_LOGINS
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents.clis import workspace as layout
from workers.pipelines.agents.clis.base import CliAgent, Invocation
from workers.pipelines.agents.clis.report import CliReport
from workers.pipelines.agents.clis.settings import CliSettings

_TOOL_START_SECONDS = 120
# Codex reports a failure only in words.
_STATUS = re.compile(r"\bstatus:? (\d{3})\b")
_TEMPORARY = re.compile(
    r"stream disconnected|error sending request|waiting for network|timed out|high demand|at capacity|usage limit"
    r"|rate limit|connection failed|while reading the server response",
    re.IGNORECASE,
)
_NO_ACCESS = re.compile(
    r"^quota exceeded|out of credits|spend cap|upgrade to plus:|missing environment variable"
    r"|(?:access|refresh) token|(?:log|sign) in again|not logged in",
    re.IGNORECASE,
)
_INCOMPLETE = re.compile(r"Incomplete response returned, reason: max_")
_BROKEN_SANDBOX = re.compile(r"bwrap|bubblewrap|namespace|landlock|seccomp", re.IGNORECASE)
_SANDBOX_CHECK_SECONDS = 60
_NO_SHELL = "--disable=shell_tool"
# Codex's names for the fields of Usage, in their order.
_USAGE_KEYS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")


class CodexSettings(CliSettings):
    codex_sandbox: Literal["read-only", "workspace-write", "danger-full-access"] = "workspace-write"


class CodexAgent(CliAgent[CodexSettings]):
    settings_type = CodexSettings
    provider = "codex"
    program_name = "codex"
    package = "@openai/codex"
    api = "responses"
    home_variable = "CODEX_HOME"
    login_keys = CLI_LOGINS["codex"]
    provider_variables = ("OPENAI_BASE_URL",)
    home_name = ".codex"
    login_file = "auth.json"
    settings_file = "config.toml"
    own_hosts = ("api.openai.com", "chatgpt.com", "auth.openai.com")

    @classmethod
    def params_as_chat_model(cls, has_endpoint: bool) -> dict[str, Any]:
        args = [_NO_SHELL, "--disable=view_image", "--disable=multi_agent", '--config=web_search="disabled"']
        if not has_endpoint:
            # With an endpoint, `prepare` adds this flag.
            args.append("--ignore-user-config")
        return {"codex_sandbox": "read-only", "args": args}

    @classmethod
    def endpoints_in(cls, settings_file: Path) -> list[str]:
        settings = tomllib.loads(settings_file.read_text(encoding="utf-8"))
        providers = settings.get("model_providers", {}).values()
        return [settings.get("openai_base_url", ""), *(each.get("base_url", "") for each in providers)]

    def check_run(self, report: CliReport) -> None:
        # The model could print such words too, so they only make us try the sandbox again.
        if report.may_lack_sandbox and (problems := self._sandbox_problems()):
            raise Retryable(f"codex: {problems[0]}")

    def problems(self) -> list[str]:
        return super().problems() or self._sandbox_problems()

    def _sandbox_problems(self) -> list[str]:
        """Where its sandbox cannot start, every command fails, and Codex still answers and exits with 0."""
        if self.settings.codex_sandbox == "danger-full-access" or _NO_SHELL in self.settings.args:
            return []
        with (
            tempfile.TemporaryDirectory() as folder,
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as output,
        ):
            exit_code = run_program(
                [self.program, "sandbox", "--", "true"],
                cwd=folder,
                env=base_environment(os.environ) | {self.home_variable: folder},
                stdin=stdin,
                stdout=output,
                stderr=output,
                timeout=_SANDBOX_CHECK_SECONDS,
            )
            output.seek(0)
            lines = output.read().decode(errors="replace").splitlines()
        if exit_code is None:
            return [f"its sandbox did not start within {_SANDBOX_CHECK_SECONDS} s"]
        causes = [line for line in lines if _BROKEN_SANDBOX.search(line)]
        if exit_code == 0 or not causes:
            return []
        return [
            f"no command can run in its sandbox on this machine ({causes[-1]:.300}). Allow user namespaces,"
            " or on a node that is itself confined, set codex_sandbox: danger-full-access."
        ]

    def prepare(self, workspace: Path, session: Session | None) -> Invocation:
        args = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "-C", str(workspace)]
        args += ["-s", self.settings.codex_sandbox]
        if self.model_id:
            args += ["-m", self.model_id]
        # The workspace is the whole project: instructions in the folders above it are no part of the task.
        config: dict[str, Any] = {"project_root_markers": [], "check_for_update_on_startup": False}
        if self.model:
            args.append("--ignore-user-config")
            config |= _provider(self.model)
        if session:
            config |= self._deploy(session, workspace)
        # The config is passed as arguments, because Codex ignores the config.toml of a workspace that is not trusted.
        for key, value in config.items():
            args += ["-c", f"{key}={toml(value)}"]
        return Invocation([*args, *self.settings.args, "-"])

    def _deploy(self, session: Session, workspace: Path) -> dict[str, Any]:
        """Put the adapter's files in the workspace, and return the config that makes Codex use them."""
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
            config[f"mcp_servers.{layout.server_name(session)}"] = {
                **layout.tool_server(session, workspace),
                # Otherwise the tools would get only a few variables, and so none of their keys.
                "env_vars": sorted({*self.inherited_variables(), *self.settings.env, "NO_PROXY", "no_proxy"}),
                "required": True,
                "default_tools_approval_mode": "approve",
                "startup_timeout_sec": _TOOL_START_SECONDS,
                "tool_timeout_sec": self.settings.timeout_s,
            }
        return config

    def report(self, events: Iterator[dict[str, Any]]) -> CliReport:
        report = CliReport()
        last_message = ""
        has_subagents = False
        for event in events:
            match event:
                case {"type": "item.started" | "item.completed", "item": item} if item.get("type") != "error":
                    report.error = ""
                    # Codex counts tokens only at the end of a run that succeeds.
                    report.has_unreported_usage = True
                    has_subagents |= item.get("type") == "collab_tool_call"
                    report.may_lack_sandbox |= bool(
                        _BROKEN_SANDBOX.search(item.get("aggregated_output") or "")
                    )
                    if item.get("type") == "agent_message":
                        last_message = item.get("text") or ""
                case {"type": "turn.completed", "usage": usage}:
                    report.answer = last_message
                    report.error = ""
                    report.usage = Usage(*(usage.get(key) or 0 for key in _USAGE_KEYS))
                    # Codex counts the tokens of its main thread only.
                    report.has_unreported_usage = has_subagents
                case {"type": "turn.failed", "error": {"message": message}} | {
                    "type": "error",
                    "message": message,
                }:
                    report.answer = None
                    report.error = message
        _classify_error(report)
        return report


def _classify_error(report: CliReport) -> None:
    error = report.error
    if status := _STATUS.search(error):
        report.http_status = int(status[1])
        report.is_provider_error = True
        report.is_temporary = is_temporary(report.http_status)
    else:
        # For a 400, Codex prints the provider's JSON without the status.
        report.is_provider_error = error.lstrip().startswith("{")
        report.is_temporary = bool(_TEMPORARY.search(error))
        report.refuses_access = bool(_NO_ACCESS.search(error))
    # Codex has the same words for a certificate that it refuses as for a server that is down.
    if "error sending request" in error:
        report.error += ". If a private authority signed the server's certificate, set SSL_CERT_FILE."
    if is_filtered(error):
        report.stopped_by = "refusal"
    elif _INCOMPLETE.search(error):
        report.stopped_by = "max_tokens"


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
    if model.provider != "openai" or model.backend not in (None, "openai"):
        # Only OpenAI hosts the tool for web search.
        config |= {"web_search": "disabled", "analytics.enabled": False}
    return config


def toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"
    # JSON's scalars and lists of them are TOML too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
