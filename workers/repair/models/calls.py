"""Puts a request to models, and takes only answers that the rules can use."""

import os
from collections.abc import Sequence
from typing import TypedDict

from dispatch import BadInput, Context, Retryable, scrub_credentials
from workers.base.answers import objects_in
from workers.llm import AssistantReply, ModelError, bound_to, make_model
from workers.repair.documents import Document, as_json, cost_of, section
from workers.repair.models.endpoints import Endpoint
from workers.repair.names import Stage
from workers.repair.rules import schemas
from workers.repair.rules.plans import plan_problems

# Where a model's result holds its answer.
_ANSWER_PATHS = {
    "intake": "problem_space_brief",
    "world": "world_generation_response.world",
    "review": "review",
    "operation": "operation_plan",
}
_CORRECTIONS = 2


class ModelQuestion(TypedDict):
    stage: Stage
    request: Document
    # Each is an Endpoint as JSON.
    endpoints: list[Document]


def ask_in_turn(stage: Stage, request: Document, endpoints: Sequence[Endpoint], slot: str = "") -> Document:
    """Ask until one has answered: the others are fallbacks, and are not paid for."""
    results = []
    for endpoint in endpoints:
        results.append(ask_one(stage, request, endpoint))
        if results[-1]["status"] != "error":
            break
    return model_run(results)


def model_run(results: list[Document]) -> Document:
    known = [cost_of(result) for result in results if "cost" in result]
    return {"results": results} | (_priced(sum(known)) if known else {})


def answer_in(run: Document, stage: Stage) -> Document | None:
    return next(filter(None, (section(result, _ANSWER_PATHS[stage]) for result in run["results"])), None)


def errors_in(run: Document) -> list[str]:
    return [f"{each['endpoint']['name']}: {each['error']}" for each in run["results"] if "error" in each]


def ask_in_runner(card: Context, question: ModelQuestion) -> Document:
    """The card's way to ask: a request in flight can be cancelled only in a runner."""
    endpoints = [Endpoint.model_validate(each) for each in question["endpoints"]]
    with bound_to(card):
        run = ask_in_turn(question["stage"], question["request"], endpoints)
    if answer_in(run, question["stage"]) is None and any(each.get("retryable") for each in run["results"]):
        raise Retryable("; ".join(errors_in(run)))
    return run


def ask_one(stage: Stage, request: Document, endpoint: Endpoint) -> Document:
    replies: list[AssistantReply] = []
    try:
        outcome = {"status": "complete", **_converse(stage, request, endpoint, replies)}
    except (ModelError, Retryable) as error:
        key = os.environ.get(endpoint.config.api_key_env or "", "").strip()
        message = scrub_credentials(str(error).replace(key, "[REDACTED]") if key else str(error))
        outcome = {"status": "error", "error": message, "retryable": isinstance(error, Retryable)}
    usages = [reply.usage for reply in replies if reply.usage]
    usage = {
        "requests": len(replies),
        "input_tokens": sum(each.input_tokens for each in usages),
        "output_tokens": sum(each.output_tokens for each in usages),
    }
    costs = [reply.cost_usd for reply in replies if reply.cost_usd is not None]
    return {"endpoint": endpoint.described(), **outcome, "usage": usage} | (
        _priced(sum(costs)) if costs else {}
    )


def read_answer(stage: Stage, request: Document, text: str) -> Document:
    """The answer, under the key that a model's result gives it. Raises BadInput with all that is wrong."""
    answer = next(objects_in(text), None)
    if answer is None:
        raise BadInput("there is no valid JSON object in it")
    if stage == "review":
        answer = answer.get("agentic_review", answer)
    elif (key := request["response_schema"]["required"][0]) not in answer:
        answer = {key: answer}
    found = schemas.problems(request["response_schema"], answer)
    if stage == "operation" and not found:
        world_ids = [world.get("world_id") for world in request["payload"]["worlds"]]
        found = plan_problems(answer["operation_plan"], world_ids)
    if found:
        raise BadInput(*found)
    key = _ANSWER_PATHS[stage].partition(".")[0]
    return {key: answer if stage in ("world", "review") else answer[key]}


def _converse(stage: Stage, request: Document, endpoint: Endpoint, replies: list[AssistantReply]) -> Document:
    """`replies` gathers what was paid for, whether or not an answer comes of it."""
    model = make_model(endpoint.config)
    # The schema goes in the prompt: providers' strict modes refuse objects with free keys, as worlds have.
    system_prompt = (
        f"{request['system_prompt']}\n\n"
        f"Answer with one JSON object and nothing else. Its schema:\n{as_json(request['response_schema'])}"
    )
    messages = [{"role": "user", "content": request["user_prompt"]}]
    while True:
        replies.append(reply := model.complete(messages, (), system_prompt))
        if reply.stopped_by:
            # Asking again would end the same way.
            raise ModelError(
                "its reply was cut off. Raise its max_tokens."
                if reply.stopped_by == "max_tokens"
                else "refused to answer"
            )
        try:
            return read_answer(stage, request, reply.content)
        except BadInput as error:
            faults = "; ".join(map(str, error.problems[:10]))
        if len(replies) > _CORRECTIONS:
            raise ModelError(f"gave no valid answer in {len(replies)} tries: {faults}")
        messages += [reply.message, {"role": "user", "content": f"Correct this and answer in full: {faults}"}]


def _priced(usd: float) -> Document:
    return {"cost": {"currency": "USD", "estimated_cost_usd": round(usd, 8)}}
