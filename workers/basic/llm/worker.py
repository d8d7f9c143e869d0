"""The `llm` worker."""

import json
from functools import cached_property
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidatorFunctionWrapHandler, WrapValidator

from dispatch import (
    BadInput,
    Card,
    Completed,
    Config,
    Context,
    Estimate,
    Failed,
    NodeCheck,
    Outcome,
    Preflight,
    RunnerFunction,
    Worker,
    summary_of,
)
from dispatch.files import read_document
from workers.base.prompt_files import text_or_file
from workers.basic.llm.in_runner import BAD_REPLY, Answer, Question
from workers.basic.llm.prompts import Prompts, is_check
from workers.basic.llm.reply_schemas import VERDICT, example_of, schema_problems
from workers.llm import ModelConfig, Usage, model_problems, set_up_model

_ASK = RunnerFunction[Question, Answer]("workers.basic.llm.in_runner:ask")
# A rule of thumb for English. Only a forecast uses it.
_CHARACTERS_PER_TOKEN = 4


def _as_written(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """A text from a runtime map knows which file held it, and pydantic's copy of it would not."""
    validated = validate(value)
    return value if isinstance(value, str) else validated


class LlmConfig(Config):
    model_config = ConfigDict(extra="forbid")

    model: Any
    backends: dict[str, Any] = {}
    # After preflight, these three hold what their files did.
    prompt: Annotated[str, WrapValidator(_as_written)]
    system: Annotated[str, WrapValidator(_as_written)] = ""
    reply_schema: Annotated[Any, Field(alias="schema")] = None
    repair: int = Field(2, ge=0, le=20, strict=True)


class LlmWorker(Worker[LlmConfig]):
    config_type = LlmConfig
    preload = ("workers.basic.llm.in_runner", "workers.llm.templates", "jsonschema")

    def preflight(self, check: Preflight) -> None:
        config = self.config
        prompt = self._text_of(config.prompt, check, "prompt")
        system = self._text_of(config.system, check, "system")
        if prompt is not None and system is not None:
            config.prompt, config.system = prompt, system
            self._prompts.check(check)
        model = set_up_model(self, check, config.model, config.backends)
        self._prepare_schema(model, check)
        config.model = model.as_params()
        self.paid = not model.is_free

    def preflight_node(self, check: NodeCheck) -> None:
        for problem in model_problems(self._model, self.environment):
            check.problem(problem)

    def sandbox_models(self, card: Context) -> list[Any]:
        return [self.config.model]

    def plan(self, card: Context) -> Any:
        question = self._question(card)
        return {key: value for key, value in question.items() if value} | {"model": self._model_name}

    def estimate(self, card: Context, plan: Any) -> Estimate | None:
        model = self._model
        if model.price is None or model.is_free:
            return None
        schema = json.dumps(plan["schema"]) if "schema" in plan else ""
        characters = len(plan["prompt"]) + len(plan.get("system", "")) + len(schema)
        usage = Usage(characters // _CHARACTERS_PER_TOKEN + 1, model.max_tokens or 0)
        leaves_out = []
        if not model.max_tokens:
            leaves_out.append("the replies, as its model has no max_tokens")
        if card.stage.get("inputs_unknown"):
            leaves_out.append("the text that earlier stages will add to its prompts")
        return Estimate(model.price.cost_of(usage), leaves_out)

    def synthesize(self, card: Context) -> Completed:
        text = f"Synthesized reply for {card.path}: no model was asked."
        schema = self._schema_for(card)
        return Completed(text, example_of(schema) if schema else text)

    def submit(self, card: Context) -> Outcome:
        try:
            question = self._question(card)
        except BadInput as error:
            return Failed("BAD_INPUT", str(error), cost_usd=0.0)
        answer = _ASK(card, question)
        if "code" in answer:
            is_retryable = answer["code"] == BAD_REPLY
            return Failed(answer["code"], answer["message"], retryable=is_retryable, output=answer["output"])
        return Completed(summary_of(answer["output"]), answer["output"])

    def _text_of(self, written: str, check: Preflight, key: str) -> str | None:
        """None if its file cannot be read."""
        # A file is looked for beside the map that names it, which need not be the role's first.
        here = getattr(written, "with_text", str)(".")
        try:
            text = str(text_or_file(written, self.path(here)))
        except BadInput as error:
            check.problem(str(error), key)
            return None
        if not text.strip() and (written.strip() or key == "prompt"):
            check.problem("is empty", key)
        return text

    def _prepare_schema(self, model: ModelConfig, check: Preflight) -> None:
        config = self.config
        if model.output_schema:
            check.problem("output_schema: write it as `schema`, beside `model`", "model")
        if isinstance(config.reply_schema, str):
            try:
                config.reply_schema = read_document(self.path(config.reply_schema))
            except BadInput as error:
                check.problem(str(error), "schema")
                return
        if config.reply_schema is None:
            return
        checkers = [card.path for card in check.cards if is_check(card)]
        for problem in schema_problems(config.reply_schema, checkers):
            check.problem(problem, "schema")

    def _question(self, card: Context) -> Question:
        system, prompt = self._prompts.render(card)
        return Question(
            model=self.config.model,
            system=system,
            prompt=prompt,
            schema=self._schema_for(card),
            repair=self.config.repair,
        )

    def _schema_for(self, card: Card) -> dict[str, Any] | None:
        schema: dict[str, Any] | None = self.config.reply_schema
        return VERDICT if schema is None and is_check(card) else schema

    @cached_property
    def _prompts(self) -> Prompts:
        return Prompts(self.config.system, self.config.prompt)

    @cached_property
    def _model(self) -> ModelConfig:
        return ModelConfig.model_validate(self.config.model)

    @property
    def _model_name(self) -> str:
        model = self._model
        return self.config.model.get("ref") or model.model or model.provider
