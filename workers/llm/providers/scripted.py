"""An offline model that answers from its config."""

import re
from collections.abc import Sequence

from workers.llm.config import ModelConfig
from workers.llm.errors import ModelError
from workers.llm.replies import AssistantReply, Message, RequestedTool, ToolSpec, Usage, text_of, turns_in


class ScriptedModel:
    """It keeps no state: the reply follows from the conversation, on any node and after any restart."""

    def __init__(self, config: ModelConfig) -> None:
        self._replies = config.replies

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        prompts = [text_of(message) for message in messages if message["role"] in ("system", "user")]
        asked = "\n".join(filter(None, [system_prompt, *prompts]))
        matching = [reply for reply in self._replies if reply.when and re.search(reply.when, asked)]
        script = matching or [reply for reply in self._replies if not reply.when]
        if not script:
            raise ModelError(f"the scripted model has no reply for {asked[-200:]!r}", provider_text="")
        # The last reply repeats.
        reply = script[min(turns_in(messages), len(script) - 1)]
        words_read = sum(len(text.split()) for text in [system_prompt, *map(text_of, messages)])
        return AssistantReply(
            content=reply.content,
            tool_calls=[RequestedTool("", call.name, dict(call.arguments)) for call in reply.tool_calls],
            usage=Usage(words_read, len(reply.content.split())),
            finish_reason="tool_calls" if reply.tool_calls else "stop",
        )
