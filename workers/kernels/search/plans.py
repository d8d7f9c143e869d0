"""What a search tells one of its conversations to do."""

from typing import NotRequired, TypedDict, cast

from dispatch import Card

# The key of a conversation's `stage` that holds its plan, if conversations run side by side.
PLAN = "conversation_plan"


class ConversationPlan(TypedDict):
    # An index into the ensemble.
    model: int
    # Only an evolutionary search has these two.
    niche: NotRequired[str]
    assignment: NotRequired[str]


def plan_of(conversation: Card) -> ConversationPlan:
    plan = conversation.stage.get(PLAN) or {**conversation.params, **conversation.inputs}
    return cast(ConversationPlan, plan)
