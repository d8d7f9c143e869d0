"""An adapter whose text takes the place of a built-in agent's own prompt, where any other is added to that.

A refinement that starts from the agent's prompt makes these.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from dispatch import BadInput, parse
from dispatch.files import read_document
from workers.pipelines.adapters.manifest import read_adapter
from workers.pipelines.agents.prompt_checks import AgentPrompts
from workers.pipelines.agents.registry import RegisteredAgent
from workers.pipelines.templates import FieldReference, parts_of

REPLACES_FILE = "agent-prompt.json"


class Replaces(BaseModel):
    """What REPLACES_FILE holds: the system prompt, or the template of the first message."""

    replaces: Literal["system", "message"]


class OwnPrompt(Replaces):
    # The param that holds it.
    setting: str
    text: str


def own_prompt(agent: type[RegisteredAgent[Any]], params: Mapping[str, Any], base: Path) -> OwnPrompt | None:
    """The prompt to improve. None if the agent has none, or if it says with `{context}` where an adapter goes."""
    prompts = AgentPrompts.of(agent, params, base)
    if "{context}" in _references(prompts.system):
        return None
    if prompts.template and not prompts.system:
        return OwnPrompt(replaces="message", setting=agent.message_setting, text=prompts.template)
    if agent.system_setting:
        return OwnPrompt(replaces="system", setting=agent.system_setting, text=prompts.system)
    return None


def replaced_by(adapter: Path) -> str | None:
    file = adapter / REPLACES_FILE
    return parse(Replaces, read_document(file), REPLACES_FILE).replaces if file.is_file() else None


def refuse_other_fields(template: str, original: str) -> None:
    """A model may have written the template, and with `{answer}` it would hand the agent the reference."""
    allowed, used = _references(original), _references(template)
    if added := sorted(used - allowed):
        raise BadInput(
            f"the prompt may not add {', '.join(added)} to the agent's own. Double braces that are text."
        )
    if dropped := sorted(allowed - used):
        raise BadInput(f"the prompt must keep {', '.join(dropped)}, as the agent's own has it")


def with_adapters_prompt(
    prompts: AgentPrompts, params: dict[str, Any], adapter: Path
) -> tuple[dict[str, Any], Path | None]:
    """The params, and what remains of the adapter, which must be a private copy. Raises BadInput."""
    replaced = replaced_by(adapter)
    setting = prompts.agent.message_setting if replaced == "message" else prompts.agent.system_setting
    if not (replaced and setting):
        return params, adapter
    opened = read_adapter(adapter)
    if replaced == "message":
        refuse_other_fields(opened.context(), prompts.template)
    # The param names a file, since a text that reads like a path would be taken for one.
    prompt_file = adapter / ".prompt"
    text = opened.context()
    for file, content in ((prompt_file, text), (opened.context_file, "")):
        file.unlink(missing_ok=True)
        file.write_text(content, "utf-8")
    has_exports = bool(opened.exports.model_fields_set)
    return params | {setting: str(prompt_file)}, adapter if has_exports else None


def _references(template: str) -> set[str]:
    return {f"{{{part.path.strip()}}}" for part in parts_of(template) if isinstance(part, FieldReference)}
