"""Where the react agent keeps its conversation: one record for each step, and a checkpoint that says which."""

import secrets
from typing import Any, NotRequired, TypedDict

from dispatch import Context
from workers.llm.tool_loop import Step


class CardStepLog:
    """The steps of one conversation on a card. Without a card, they are kept only in memory.

    Records outlive an attempt, but a checkpoint does not. Since only the checkpoint has the name of the records, an
    attempt that resumes goes on with them, and a new attempt starts afresh. The node scrubs secrets from both.
    """

    def __init__(self, card: Context | None, key: str, question: str) -> None:
        """`key` tells this conversation from any other that the card's code has held before."""
        self._card = card
        self._key = key
        self._namespace = f"react/{secrets.token_hex(8)}"
        self._has_checkpointed = False
        # The question is not stored, because the card makes it again.
        self.steps: list[Step] = [{"message": {"role": "user", "content": question}}]
        self._first_unstored = 1
        if card and isinstance(card.checkpointed, dict):
            self._resume(card, card.checkpointed)

    def append(self, step: Step) -> None:
        self.steps.append(step)
        if self._card is None:
            return
        records = self._card.records(self._namespace)
        for position in range(self._first_unstored, len(self.steps)):
            records.put(str(position), self.steps[position])
        self._first_unstored = len(self.steps)
        # The checkpoint never changes. A resumed call still writes it once, because that tells the fleet that the
        # card has made progress since it lost its node.
        if not self._has_checkpointed:
            self._card.checkpoint({"conversation": self._key, "records": self._namespace})
            self._has_checkpointed = True

    def close(self) -> None:
        """Let another conversation in this call start afresh, even if it has the same question."""
        if self._card:
            self._card.checkpointed = None

    def _resume(self, card: Context, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get("conversation") == self._key:
            self._namespace = checkpoint["records"]
            self.steps += [step for _, step in card.records(self._namespace).scan()]
            self._first_unstored = len(self.steps)
        elif checkpoint.get("tool_loop") == self._key:
            # These become records together with the next step.
            self.steps += _steps_of_old_checkpoint(checkpoint["progress"])


class _OldProgress(TypedDict):
    """Version 0.1.0 kept the whole conversation in the checkpoint, with these keys among others."""

    messages: list[dict[str, Any]]
    # The last reply's calls that have no result yet, each with the fields of a RequestedTool.
    pending: list[dict[str, Any]]
    model_seconds: float
    output_tokens: int
    tokens: int | None
    cost_usd: float | None
    stopped_by: NotRequired[str | None]
    tool_results_cut: NotRequired[int]


def _steps_of_old_checkpoint(progress: _OldProgress) -> list[Step]:
    """It has only totals, and the loop needs only totals, so it does not matter which steps are given them."""
    steps = [Step(message=message) for message in progress["messages"]]
    tool_results = [step for step in steps if step["message"]["role"] == "tool"]
    for step in tool_results[: progress.get("tool_results_cut", 0)]:
        step["was_cut"] = True

    last_reply = next(step for step in reversed(steps) if step["message"]["role"] == "assistant")
    pending = [call["malformed_arguments"] for call in progress["pending"]]
    answered = len(last_reply["message"].get("tool_calls", ())) - len(pending)
    last_reply["malformed"] = [None] * answered + pending
    last_reply["stopped_by"] = progress.get("stopped_by")
    last_reply["seconds"] = progress["model_seconds"]
    last_reply["output_tokens"] = progress["output_tokens"]
    last_reply["tokens"] = progress["tokens"]
    last_reply["cost_usd"] = progress["cost_usd"]
    return steps
