"""A role's two templates: checked against its stages at submit, and rendered for each card."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from dispatch import BadInput, Card, Context, Preflight, unknown_name
from workers.base.answers import REVISION_INPUTS
from workers.llm.templates import CARD_VARIABLES, PromptTemplate

# What a template gets besides the card's inputs, item and parameters.
_VARIABLES = ("instruction", "goal", "params")
# Not after a word or another argument, as in LaTeX.
_SINGLE_BRACES = re.compile(r"(?<![\w}])\{([\w.]+)\}")


def is_check(card: Card) -> bool:
    """Whether the card judges another stage's tries. At submit there is only the stage that will spawn it."""
    return "checks" in card.stage or "revise" in card.stage


class Prompts:
    def __init__(self, system: str, prompt: str) -> None:
        self._system = PromptTemplate(system, "")
        self._prompt = PromptTemplate(prompt, "")
        self._by_key = {"system": self._system, "prompt": self._prompt}

    # At submit

    def check(self, check: Preflight) -> None:
        hints = {
            name: f"{variable}.{name}"
            for card in check.cards
            for variable, names in _known_keys(card).items()
            for name in names
        }
        problems = [
            (key, problem)
            for key, template in self._by_key.items()
            for problem in template.problems(_VARIABLES, hints)
        ]
        for key, problem in problems:
            check.problem(str(problem), key)
        if problems:
            return
        for key, template in self._by_key.items():
            for message in _single_braces(template, hints):
                check.problem(message, key)
        for card in check.cards:
            for key, template in self._by_key.items():
                for message in dict.fromkeys(_unknown_keys(template, card)):
                    check.problem(f'for the stage "{card.path}": {message}', key)
            self._check_nothing_is_dropped(check, card)

    def _check_nothing_is_dropped(self, check: Preflight, card: Card) -> None:
        stage = f'the stage "{card.path}"'
        if card.folders:
            check.problem(
                f"{stage} has folders, which a model step cannot read. Use an agent, or pass their text."
            )
        if card.params.get("instruction") and not self._shows_instruction:
            check.problem(f"does not have {{{{ instruction }}}}, so that of {stage} would be lost", "prompt")
        for name in card.inputs:
            if name not in REVISION_INPUTS and not self._shows("inputs", name):
                check.warn(f"does not have inputs.{name}, so the model will not see it in {stage}", "prompt")
        if card.item is not None and not (card.inputs or self._names("item")):
            check.warn(f"does not have item, so every item of {stage} gets the same prompt", "prompt")

    @property
    def _shows_instruction(self) -> bool:
        return self._names("instruction") or self._shows("params", "instruction")

    def _names(self, variable: str) -> bool:
        return any(variable in template.variables for template in self._by_key.values())

    def _shows(self, variable: str, key: str) -> bool:
        uses = [use for template in self._by_key.values() for use in template.uses_of(variable)]
        return any(use.key in (key, None) for use in uses)

    # For each card

    def render(self, card: Context) -> tuple[str, str]:
        """The system prompt and the user's message. Raises BadInput."""
        variables: dict[str, Any] = {"instruction": card.instruction, "params": card.params}
        if self._names("goal"):
            variables["goal"] = card.goal
        texts = {}
        for key, template in self._by_key.items():
            try:
                texts[key] = template.render(card, variables, REVISION_INPUTS) if template.source else ""
            except BadInput as error:
                raise BadInput(f"{key} {error}") from None
        if not texts["prompt"]:
            raise BadInput("the prompt is empty for this card")
        left_out = self._left_out(card, "\n".join(texts.values()))
        return texts["system"], "\n\n".join([texts["prompt"], *left_out])

    def _left_out(self, card: Card, rendered: str) -> Iterator[str]:
        """What `revise` hands a card must reach the model, whether or not the templates were written for it."""
        inputs = card.inputs
        if is_check(card) and not self._shows("inputs", "result"):
            yield f"The work to check:\n{_as_text(inputs['result']['output'])}"
        if "revises" in card.stage and "previous" in inputs and not self._shows("inputs", "previous"):
            yield f"Your previous answer:\n{_as_text(inputs['previous']['output'])}"
        feedback = _as_text(inputs.get("feedback", "")).strip()
        # A template may name the feedback in a branch that this card did not take.
        is_shown = self._shows("inputs", "feedback") and feedback in rendered
        if not is_shown and (feedback or "revises" in card.stage):
            yield f"It was sent back. Answer again, and follow this feedback:\n{feedback}"


def _known_keys(card: Card) -> dict[str, Collection[str]]:
    """By variable, the keys that it will have. A variable whose keys are not known yet is left out."""
    inputs = [*card.inputs, *REVISION_INPUTS]
    if is_check(card):
        inputs.append("result")
    known: dict[str, Collection[str]] = {
        "inputs": inputs,
        "params": card.params,
        "parameters": card.parameters,
    }
    if "item_fields" in card.stage:
        known["item"] = card.stage["item_fields"]
    return known


def _unknown_keys(template: PromptTemplate, card: Card) -> Iterator[str]:
    if card.item is None and any(not use.is_optional and use.key for use in template.uses_of("item")):
        yield "there is no item, as it has no for_each"
    for variable, keys in _known_keys(card).items():
        for use in template.uses_of(variable):
            if use.key is not None and use.key not in keys and not use.is_optional:
                yield f"{variable}.{use.key}: {unknown_name('key', use.key, keys)}"


def _single_braces(template: PromptTemplate, hints: Mapping[str, str]) -> Iterator[str]:
    """An agent's prompt has its fields in single braces. Here they would reach the model unfilled."""
    for name in dict.fromkeys(_SINGLE_BRACES.findall("\n".join(template.plain_texts))):
        meant = name if name.partition(".")[0] in (*_VARIABLES, *CARD_VARIABLES) else hints.get(name)
        if meant:
            yield (
                f"{{{name}}} is not filled in, as this is Jinja. Write {{{{ {meant} }}}}."
                f' To send the braces themselves, write {{{{ "{{{name}}}" }}}}.'
            )


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
