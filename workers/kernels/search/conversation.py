"""One conversation of a kernel search. Each message is archived as it happens, so no turn is paid for twice."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workers.base.answers import object_with
from workers.kernels.records import Record
from workers.kernels.results.archive import Archive, Entry
from workers.kernels.results.search_output import ConversationOutput
from workers.kernels.scorer import Scorer
from workers.kernels.search import prompts
from workers.kernels.search.novelty_tools import NoveltyTools
from workers.kernels.search.settings import Campaign
from workers.kernels.search.tools import Tools
from workers.llm import LanguageModel
from workers.llm.tool_loop import LoopLimits, Step, ToolLoop

# The parts of a step that an event of the archive has. The card is charged for a turn, so its usage is not needed.
_ARCHIVED_KEYS = ("message", "malformed", "stopped_by")


class _ArchiveStepLog:
    """A conversation's steps as events of the archive. A new attempt finds them too, and goes on from there."""

    def __init__(self, archive: Archive, conversation: str) -> None:
        self._archive = archive
        self._prefix = f"{conversation}/"
        self.steps: list[Step] = [event for _, event in archive.scan("event", self._prefix)]

    def append(self, step: Step) -> None:
        event = {key: value for key, value in step.items() if key in _ARCHIVED_KEYS}
        # An empty record supplies `created_at`.
        event |= Record().as_json()
        stored = self._archive.put("event", f"{self._prefix}{len(self.steps)}", event)
        self.steps.append(stored)


@dataclass
class Conversation:
    name: str
    scorer: Scorer
    archive: Archive
    campaign: Campaign
    niche: str | None = None

    def __post_init__(self) -> None:
        self._log = _ArchiveStepLog(self.archive, self.name)

    def run(self, model: LanguageModel, label: str, context: Sequence[str]) -> ConversationOutput:
        """Go on from whatever the archive holds of this conversation, to its end."""
        loop = self._tool_loop()
        if not self._log.steps:
            self._archive_manifest(label)
            opening = prompts.opening([self.scorer.required_task.context, *context], self.archive.entries())
            self._log.append({"message": {"role": "user", "content": opening}})
        loop.finish(model)
        return self._output(loop, label)

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [step["message"] for step in self._log.steps]

    def entries(self) -> list[Entry]:
        """What the archive now holds of each candidate that this conversation submitted, verified or scored."""
        answers = (message["content"] for message in self.messages if message["role"] == "tool")
        ids = {object_with(answer, "candidate_id").get("candidate_id") for answer in answers}
        return [entry for entry in self.archive.entries() if entry.candidate.candidate_id in ids]

    def _tool_loop(self) -> ToolLoop:
        campaign = self.campaign
        seeks_novelty = self.scorer.required_task.novelty_policy is not None
        tools_class = NoveltyTools if seeks_novelty else Tools
        return ToolLoop(
            self._log,
            tools_class(self.scorer, self.archive, self.name, self.niche),
            prompts.system_prompt(seeks_novelty, campaign.max_rounds, campaign.max_tool_calls),
            LoopLimits(max_turns=campaign.max_rounds, max_tool_calls=campaign.max_tool_calls),
        )

    def _output(self, loop: ToolLoop, label: str) -> ConversationOutput:
        ending = loop.ending
        assert ending is not None
        scored = [
            entry
            for entry in self.archive.entries()
            if entry.evaluation and entry.evaluation.metadata.get("conversation") == self.name
        ]
        return {
            "model": label,
            # A campaign calls a turn a round.
            "ended_by": "max_rounds" if ending == "max_turns" else ending,
            "rounds": loop.turns,
            "tool_calls": loop.tool_calls,
            "scored": [entry.candidate.candidate_id for entry in scored],
            "best_score": max((entry.selection_score for entry in scored if entry.is_ranked), default=None),
            "last_words": loop.answer if ending == "finished" else None,
        }

    def _archive_manifest(self, label: str) -> None:
        now = Record().as_json()["created_at"]
        manifest = {
            "seed": self.campaign.seed,
            "config": {"model": label, "niche": self.niche, **self.campaign.model_dump()},
            "python_version": platform.python_version(),
            "platform": platform.platform(),
        }
        self.archive.put("conversation", self.name, manifest | {"started_at": now, "created_at": now})
