"""The API's views as an agent gets them: brief, and without the commands that would answer for a person."""

from typing import Any

from dispatch.mcp.pages import excerpt, first_that_fit
from dispatch.model.states import RunStatus
from dispatch.model.urls import card_url, run_url
from dispatch.model.views.cards import CardDetail, CardView
from dispatch.model.views.registry import ParameterView, WorkflowView
from dispatch.model.views.runs import RunQuestions, RunSummary, RunView

Answer = dict[str, Any]

_ADVICE: dict[RunStatus, str] = {
    "running": "It is still running. Call wait_for_run.",
    "waiting": "It cannot go on until a person answers.",
    "completed": "Read its results with read_output and read_artifact.",
    "planned": "It was a dry run, so its cards were only planned.",
    "failed": "See the stages' errors. What completed can be read. Only a person can retry it.",
    "cancelled": "What completed before the cancel can be read.",
    "moved": "It goes on in another store.",
}


def of_workflow(workflow: WorkflowView) -> Answer:
    return {
        "name": workflow.name,
        "version": workflow.version,
        "description": workflow.description,
        **_if_set(mode=workflow.mode, budget_usd=workflow.budget_usd),
        "parameters": {
            "type": "object",
            "properties": {each.name: _schema_of(each) for each in workflow.parameters},
            "required": [each.name for each in workflow.parameters if each.required],
            "additionalProperties": False,
        },
    }


def of_summary(run: RunSummary) -> Answer:
    return {
        "run_id": run.run_id,
        "workflow": run.registered_as or run.workflow_id,
        "status": run.status,
        "counts": run.counts,
        "cost_usd": run.cost_usd,
        "created_at": run.created_at,
        **_if_set(
            version=run.version,
            submitted_by=run.submitted_by,
            finished_at=run.finished_at,
            budget_usd=run.budget_usd,
            unknown_cost_attempts=run.unknown_cost_attempts or None,
            forecast=run.forecast and str(run.forecast),
            stalled=run.stalled and run.stalled.model_dump(),
        ),
    }


def of_run(run: RunView, asked: RunQuestions | None, board_url: str) -> Answer:
    stages = first_that_fit([of_card(card) for card in run.cards])
    answer = of_summary(run) | {"url": board_url + run_url(run.run_id), "advice": _advice(run, asked)}
    if asked:
        answer["needs_person"] = [
            {
                "stage": each.stage,
                "waiting_for": each.waiting_for,
                "question": excerpt(each.question),
                "url": board_url + card_url(run.run_id, each.stage),
            }
            for each in asked.questions
        ]
    answer |= {"errors": run.errors, "warnings": run.warnings, "stages": stages}
    if left := len(run.cards) - len(stages):
        after = run.cards[len(stages) - 1].cursor
        answer["more"] = f'{left:,} stages are left. Call list_cards with parent="" and after={after}.'
    return answer


def of_card(card: CardView) -> Answer:
    texts = {name: excerpt(text) for name, text in _texts_of(card).items()}
    return _state_of(card) | texts


def of_whole_card(card: CardDetail, artifact_names: list[str]) -> Answer:
    asked = _if_set(instruction=card.instruction or None, item=card.item, question=card.message)
    return _state_of(card) | _texts_of(card) | asked | {"artifacts": artifact_names}


def _state_of(card: CardView) -> Answer:
    return {
        "stage": card.stage,
        "state": card.state,
        # A mock's result must not pass for a real one.
        "mode": card.mode,
        **_if_set(
            synthesized_from=card.synthesized_from,
            waiting_for=card.waiting_for,
            replaced_by=card.replaced_by,
            children=card.children or None,
            settled_children=card.settled_children if card.children else None,
            errors=card.errors or None,
            artifact_count=len(card.artifacts) or None,
        ),
    }


def _texts_of(card: CardView) -> Answer:
    error = card.error and f"{card.error.code}: {card.error.message}"
    return _if_set(summary=card.summary or None, error=error, why=card.why)


def _advice(run: RunView, asked: RunQuestions | None) -> str:
    sentences = [_ADVICE[run.status]]
    if run.stalled:
        sentences = ["It is stalled, and will not move until a person sees to it. Tell your user why."]
    if asked:
        sentences.append(
            "You cannot answer what is in needs_person. Tell your user, who can at its url on the web board,"
            f" or from `dispatch inbox {run.run_id}`."
        )
        if left := asked.question_count - len(asked.questions):
            sentences.append(f'{left:,} more cards ask too: call list_cards with state="waiting".')
    if run.errors:
        sentences.append(
            f'It went on without the results of {run.errors:,} of its cards: call list_cards with state="failed".'
        )
    return " ".join(sentences)


def _schema_of(parameter: ParameterView) -> Answer:
    schema = parameter.schema | _if_set(description=parameter.description or None)
    # A file's default is only a name, which is no value that could be sent.
    if parameter.default is None or parameter.types == ["file"]:
        return schema
    return schema | {"default": parameter.default}


def _if_set(**fields: Any) -> Answer:
    return {name: value for name, value in fields.items() if value is not None}
