"""An adapter, opened for one run of an agent."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, Self

from dispatch import Retryable, unknown_name
from dispatch.files import read_document, read_text
from workers.base.async_calls import awaited
from workers.llm import RequestedTool
from workers.llm.errors import ACCESS_REFUSED, RETRYABLE
from workers.pipelines.adapters.calls import infrastructure_error, result_or_error
from workers.pipelines.adapters.code import AdapterCode, call_with
from workers.pipelines.adapters.manifest import Exporter, Subagent, read_adapter
from workers.pipelines.adapters.resources import EvidenceFolder, LearningMaterial

Location = str | PathLike[str]


class Session:
    """The context, tools, skills and subagents of an adapter folder, or the context in a lone prompt file.

    Opening it imports the adapter's tools into this process. Raises BadInput if the adapter is malformed.
    `resources`, `deployment`, `learning_material` and `evidence` are handed to tools that name `_resources`.
    `audit_log` names a file that gets one JSON line for each call.
    """

    def __init__(
        self,
        adapter: Location,
        *,
        resources: Mapping[str, Any] | None = None,
        deployment: Mapping[str, Any] | Location | None = None,
        learning_material: Location | None = None,
        evidence: Location | None = None,
        audit_log: Location | None = None,
        sandbox: object = None,
    ) -> None:
        if sandbox:
            raise ValueError(
                "Dispatch has no sandbox for an adapter's tools. Leave `sandbox` out to run them."
            )
        self._adapter = read_adapter(Path(adapter))
        self._tools = {tool.name: tool for tool in self._adapter.exports.tools}
        self._audit_log = None if audit_log is None else Path(audit_log).absolute()
        self.resources = dict(resources or {})
        if isinstance(deployment, Mapping):
            self.resources["deployment"] = deployment
        elif deployment is not None:
            self.resources["deployment"] = read_document(Path(deployment))
        if learning_material is not None:
            self.resources["learning_material"] = LearningMaterial(Path(learning_material).resolve())
        if evidence is not None:
            Path(evidence).mkdir(parents=True, exist_ok=True)
            self.resources["evidence"] = EvidenceFolder(Path(evidence).resolve())
        entrypoints = self._adapter.exports.entrypoints
        self._code = AdapterCode(self._adapter) if entrypoints else None
        self._functions = {each: self._code.function(each) for each in entrypoints} if self._code else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._code:
            self._code.unload()

    # What the adapter exports

    @property
    def root(self) -> Path:
        return self._adapter.root

    @property
    def id(self) -> str:
        return self._adapter.template.id

    @property
    def version(self) -> str:
        return self._adapter.template.version

    @property
    def manifest(self) -> dict[str, Any]:
        """The exports, with `id`, `name` and `version`."""
        identity = {"id": self.id, "name": self._adapter.template.name or self.id, "version": self.version}
        context = {"context": self._adapter.context_file.name}
        return self._adapter.exports.model_dump(exclude_none=True) | context | identity

    def context(self) -> str:
        return self._adapter.context()

    def skills(self) -> list[Path]:
        """The folders that hold a SKILL.md, by name."""
        return self._adapter.skills()

    def agents(self) -> list[Subagent]:
        """Subagents, each with a `name`, a `description` and its instructions as `body`."""
        exporter = self._adapter.exports.agents
        if not isinstance(exporter, Exporter):
            return self._adapter.subagent_files()
        exported = call_with(self._functions[exporter.entrypoint], {}, _resources=self.resources)
        subagents = []
        for subagent in awaited(exported):
            if "body" not in subagent:
                subagent = {**subagent, "body": read_text(self._adapter.inside(subagent["instructions"]))}
            subagents.append(subagent)
        return subagents

    @property
    def tools(self) -> list[dict[str, Any]]:
        return [tool.model_dump(exclude_none=True) for tool in self._tools.values()]

    @property
    def tool_names(self) -> set[str]:
        return set(self._tools)

    def has_tool(self, name: str) -> bool:
        return name in self._tools

    def tool_specs(self, style: str = "openai") -> list[dict[str, Any]]:
        """The tools as "openai" or "anthropic" takes them, or as the manifest's "declarations"."""
        if style == "declarations":
            return self.tools
        if style == "anthropic":
            return [
                {key: tool[key] for key in ("name", "description", "input_schema")} for tool in self.tools
            ]
        if style == "openai":
            return [_openai_spec(tool) for tool in self.tools]
        raise ValueError(unknown_name("style", style, ["openai", "anthropic", "declarations"]))

    # Calling its tools

    def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Any:
        """The tool's result. Raises what the tool raises, or ValueError if either schema is not met."""
        with self._audited(name, arguments) as record:
            record["result"] = self._checked(name, awaited(self._start(name, arguments)))
        return record["result"]

    async def acall(self, name: str, arguments: Mapping[str, Any] | None = None) -> Any:
        with self._audited(name, arguments) as record:
            result = self._start(name, arguments)
            if inspect.isawaitable(result):
                result = await result
            record["result"] = self._checked(name, result)
        return record["result"]

    def respond(
        self, tool_call: Mapping[str, Any] | RequestedTool, *, max_chars: int | None = None
    ) -> dict[str, Any]:
        """The message that answers a model's tool call. Errors become its text; Retryable passes through."""
        call = tool_call if isinstance(tool_call, RequestedTool) else RequestedTool.from_chat(tool_call)
        text = result_or_error(call, lambda: self.text(self.call(call.name, call.arguments)))
        return call.answer(text[:max_chars])

    @staticmethod
    def text(result: Any) -> str:
        """What a model reads of a result: its `text` if it has one, else all of it as JSON."""
        text = result.get("text") if isinstance(result, Mapping) else None
        return text if isinstance(text, str) else json.dumps(result, ensure_ascii=False)

    def _start(self, name: str, arguments: Mapping[str, Any] | None) -> Any:
        if name not in self._tools:
            raise ValueError(unknown_name("tool", name, self._tools))
        tool = self._tools[name]
        arguments = dict(arguments or {})
        _validate(arguments, tool.input_schema, f"the arguments of {name}")
        return call_with(self._functions[tool.entrypoint], arguments, _resources=self.resources)

    def _checked(self, name: str, result: Any) -> Any:
        result = json.loads(json.dumps(result, allow_nan=False))
        _validate(result, self._tools[name].output_schema, f"the result of {name}")
        return result

    @contextmanager
    def _audited(self, name: str, arguments: Mapping[str, Any] | None) -> Iterator[dict[str, Any]]:
        record = {"time": datetime.now(UTC).isoformat(), "tool": name, "arguments": arguments, "status": "ok"}
        try:
            yield record
        except BaseException as error:
            record |= {"status": "error", "error": f"{type(error).__name__}: {error}"}
            if fault := infrastructure_error(error):
                record["code"] = RETRYABLE if isinstance(fault, Retryable) else ACCESS_REFUSED
            raise
        finally:
            if self._audit_log:
                self._audit_log.parent.mkdir(parents=True, exist_ok=True)
                with self._audit_log.open("a", encoding="utf-8") as log:
                    log.write(json.dumps(record, default=str) + "\n")


def _openai_spec(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
    return {"type": "function", "function": function}


def _validate(value: Any, schema: Mapping[str, Any], what: str) -> None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    if error := best_match(Draft202012Validator(schema).iter_errors(value)):
        place = f" at {error.json_path}" if error.path else ""
        raise ValueError(f"{what}{place}: {error.message}")
