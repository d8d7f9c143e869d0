"""All that a page shows of a card that waits for a person: the work, and the moves that can be made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dispatch.board.run import Run
from dispatch.model.budgets import BudgetNeed
from dispatch.model.security.callers import Caller
from dispatch.model.urls import run_url
from dispatch.model.views.cards import CardDetail
from dispatch.rendering.formats import as_json

_STAGES_SHOWN = 20
_CHILDREN_GATHERED = 200
# The keys of a revising gate's details that describe the try, which is shown from its own card.
_OF_THE_TRY = ("try", "of", "summary", "output", "artifacts")


def card_with_output(run: Run, stage: str, most_children: int) -> CardDetail:
    card = run.card(stage, whole=False)
    # A large fan-out's output would be assembled from every child, which a page links to instead.
    if card.output_omitted and card.children <= most_children:
        return run.card(stage)
    return card


@dataclass
class Question:
    run: Run
    card: CardDetail
    caller: Caller

    @property
    def may_answer(self) -> bool:
        return self.caller.can_answer(self.card.waiting_for, self.card.approvers)

    @cached_property
    def can_revise(self) -> bool:
        return self.run.statistics.can_revise(self.card)

    @property
    def try_number(self) -> int | None:
        """For a gate with `revise`."""
        return self.card.details["try"] if "revise" in self._gate else None

    @cached_property
    def work(self) -> list[CardDetail]:
        """The cards whose results are asked about."""
        if self.try_number:
            return [self._read(self.card.details["of"])]
        stages = [self._read(path) for path in self.card.depends_on[:_STAGES_SHOWN]]
        return [self._read(stage.replaced_by) if stage.replaced_by else stage for stage in stages]

    @property
    def stages_left_out(self) -> int:
        return 0 if self.try_number else max(len(self.card.depends_on) - _STAGES_SHOWN, 0)

    @property
    def shows_results(self) -> bool:
        """Otherwise the card has picked what is to be read, and the stages are only linked to."""
        if self.card.worker != "gate" or self.card.choices:
            return False
        return bool(self.try_number) or not (self.card.inputs or self.stages_left_out)

    @property
    def details(self) -> Any:
        """What is asked about, besides the results of `work`."""
        if self.try_number:
            return {key: value for key, value in self.card.details.items() if key not in _OF_THE_TRY}
        if self.card.waiting_for == "evidence":
            given = self.card.details or self.card.inputs
            contract = self.card.params.get("evidence_contract")
            return {"inputs": given, "evidence must meet": contract} if contract else given
        return None if self.shows_results else self.card.details_without_diff

    @cached_property
    def attachments(self) -> dict[str, tuple[str, str]]:
        """By the reference that stands for a file in a card's inputs: its name and its page."""
        return {
            reference: (name, run_url(self.run.id, "artifact", stage=stage.stage, name=name))
            for stage in self.work
            for name, reference in stage.artifacts.items()
            if reference.startswith("file:")
        }

    @property
    def characters(self) -> int:
        """How much there is to read."""
        card = self.card
        stages = self.work if self.shows_results else []
        results = [[stage.summary, stage.output] for stage in stages]
        choices = [choice.description for choice in card.choices]
        diffs = card.diffs or [diff for stage in stages for diff in stage.diffs]
        diffs_of_choices = [diff for choice in card.choices for diff in choice.diffs]
        changes = [card.proposed_diff, *(diff.text for diff in diffs + diffs_of_choices)]
        question = card.message or card.instruction
        return len(as_json([question, card.item, self.details, changes, results, choices]))

    @cached_property
    def budget_need(self) -> BudgetNeed | None:
        return self.run.statistics.budget_need()

    @property
    def waits_for_known_cost(self) -> bool:
        return self.run.statistics.waits_for_known_cost(self.card)

    @cached_property
    def _gate(self) -> dict[str, Any]:
        is_asking = self.card.worker == "gate" and self.card.waiting_for == "approval"
        return self.run.statistics.stage_settings(self.card) if is_asking else {}

    def _read(self, stage: str) -> CardDetail:
        if self.card.worker == "gate":
            return card_with_output(self.run, stage, _CHILDREN_GATHERED)
        return self.run.card(stage, whole=False)
