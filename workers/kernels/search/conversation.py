"""One conversation: the model's tool loop. Each message is archived as it happens, so no turn is paid for twice."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workers.base.answers import object_with
from workers.kernels.records import Record
from workers.kernels.results.archive import Archive, Entry
from workers.kernels.scorer import Scorer
from workers.kernels.search import prompts
from workers.kernels.search.novelty_tools import NoveltyTools
from workers.kernels.search.settings import Campaign
from workers.kernels.search.tools import Tools
from workers.llm import LanguageModel, RequestedTool

_OVER_BUDGET = {"ok": False, "error": "the budget of tool calls is spent"}


@dataclass
class Conversation:
    name: str
    scorer: Scorer
    archive: Archive
    campaign: Campaign
    niche: str | None = None

    def hold(self, model: LanguageModel, label: str, context: Sequence[str]) -> dict[str, Any]:
        """Go on from whatever the archive holds of it, to the end."""
        task, budget = self.scorer.needed_task, self.campaign
        is_novel = task.novelty_policy is not None
        tools = (NoveltyTools if is_novel else Tools)(self.scorer, self.archive, self.name, self.niche)
        specs, rules = (
            tools.specs(),
            prompts.system_prompt(is_novel, budget.max_rounds, budget.max_tool_calls),
        )
        self._events = [event for _, event in self.archive.scan("event", f"{self.name}/")]
        if not self._events:
            self._note_the_start(label)
            self._add(
                {"role": "user", "content": prompts.opening([task.context, *context], self.archive.entries())}
            )
        while True:
            for call in self._unanswered():
                is_affordable = self._count("tool") < budget.max_tool_calls
                self._add(call.answer(tools.answer(call) if is_affordable else _OVER_BUDGET))
            if ending := self._ending():
                return self._outcome(ending, label)
            reply = model.complete(self.messages, specs, rules)
            malformed = [call.malformed_arguments for call in reply.tool_calls]
            self._add(reply.message, malformed=malformed, stopped_by=reply.stopped_by)

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [event["message"] for event in self._events]

    def entries(self) -> list[Entry]:
        """What the archive now holds of each candidate that it submitted, verified or scored."""
        answers = (message["content"] for message in self.messages if message["role"] == "tool")
        ids = {object_with(answer, "candidate_id").get("candidate_id") for answer in answers}
        return [entry for entry in self.archive.entries() if entry.candidate.candidate_id in ids]

    def _add(self, message: dict[str, Any], **notes: Any) -> None:
        event = {"message": message, **notes, **Record().as_json()}
        self._events.append(self.archive.put("event", f"{self.name}/{len(self._events)}", event))

    def _count(self, role: str) -> int:
        return sum(message["role"] == role for message in self.messages)

    def _unanswered(self) -> list[RequestedTool]:
        for answered, event in enumerate(reversed(self._events)):
            if event["message"]["role"] == "assistant":
                calls = map(RequestedTool.from_chat, event["message"].get("tool_calls", ()))
                return [
                    RequestedTool(call.call_id, call.name, call.arguments, malformed)
                    for call, malformed in zip(calls, event["malformed"], strict=True)
                ][answered:]
        return []

    def _ending(self) -> str | None:
        if self.messages[-1]["role"] == "assistant":
            return self._events[-1].get("stopped_by") or "finished"
        if self._count("tool") >= self.campaign.max_tool_calls:
            return "max_tool_calls"
        return "max_rounds" if self._count("assistant") >= self.campaign.max_rounds else None

    def _outcome(self, ending: str, label: str) -> dict[str, Any]:
        own = [
            entry
            for entry in self.archive.entries()
            if entry.evaluation and entry.evaluation.metadata.get("conversation") == self.name
        ]
        return {
            "model": label,
            "ended_by": ending,
            "rounds": self._count("assistant"),
            "tool_calls": min(self._count("tool"), self.campaign.max_tool_calls),
            "scored": [entry.candidate.candidate_id for entry in own],
            "best_score": max((entry.selection_score for entry in own if entry.is_ranked), default=None),
            "last_words": self.messages[-1]["content"] if ending == "finished" else None,
        }

    def _note_the_start(self, label: str) -> None:
        now = Record().as_json()["created_at"]
        manifest = {
            "seed": self.campaign.seed,
            "config": {"model": label, "niche": self.niche, **self.campaign.model_dump()},
            "python_version": platform.python_version(),
            "platform": platform.platform(),
        }
        self.archive.put("conversation", self.name, manifest | {"started_at": now, "created_at": now})
