"""Language models for every kind of work. docs/reference/models.md is the manual.

In a worker's `preflight`, turn what the user wrote into a ModelConfig, and keep that in the role's config:

    config = set_up_model(self, check, "openai/gpt-5-mini")   # raises BadInput
    self.config.model, self.paid = config.as_params(), not config.is_free

On a node, `ModelConfig.model_validate` reads it back, and `model_problems(config, self.environment)` lists what is
missing there. To call the model:

    with bound_to(card) as meter:
        reply = make_model(config).complete(messages, tools, system_prompt)
        messages.append(reply.message)
        for call in reply.tool_calls:
            messages.append(call.answer(run(call.name, call.arguments)))

`workers.llm.tool_loop` has that loop, with limits and a log from which it can resume.

Messages are chat-completions dictionaries for every provider, so they can be checkpointed as they are. A tool is
`{"name", "description", "parameters"}`. Settings such as `max_tokens` and `output_schema` belong to the config;
models are cheap to make, so vary them with `config.model_copy(update=...)`.

Under `bound_to`, each request waits for the role's limits, respects the budget and is charged to the card: do
not charge `reply.cost_usd` again. Give a total that users' code reports to `meter.settle`, which charges only
what is new. `complete` retries temporary errors and then raises `dispatch.Retryable`; any other failure is a
`ModelError`. Look at `reply.stopped_by` before you take a reply as whole.
A request in flight ends at cancel only in a runner, so make long calls there.

Offline: `ModelConfig(provider="scripted", replies=["text", {"tool_calls": [{"name": ..., "arguments": ...}]}])`.

Names are imported on first use. `bound_to`, `as_retryable` and the reply types need only the standard library.
"""

from typing import TYPE_CHECKING

from dispatch.lazy import lazy_exports

if TYPE_CHECKING:
    from workers.llm.config import ModelConfig as ModelConfig, Price as Price
    from workers.llm.errors import (
        AccessRefused as AccessRefused,
        BadReply as BadReply,
        ModelError as ModelError,
        as_retryable as as_retryable,
    )
    from workers.llm.meter import (
        Meter as Meter,
        bound_card as bound_card,
        bound_to as bound_to,
        current_meter as current_meter,
    )
    from workers.llm.models import make_model as make_model, model_problems as model_problems
    from workers.llm.replies import (
        AssistantReply as AssistantReply,
        LanguageModel as LanguageModel,
        RequestedTool as RequestedTool,
        Usage as Usage,
    )
    from workers.llm.resolution import resolve_model as resolve_model, set_up_model as set_up_model
else:
    __getattr__ = lazy_exports(__name__)
