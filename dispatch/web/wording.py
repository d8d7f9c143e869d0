"""Errors and warnings in the words of whoever asked: a page's controls, or the JSON API's fields."""

from dataclasses import replace

from fastapi import Request

from dispatch.model.errors import BadInput, Problem, Refused
from dispatch.model.wording.advice import Option, reworded

# The labels of the forms' controls, by the field that each fills. The templates take them from here.
CONTROLS = {
    "budget_usd": "New budget",
    "cancel": "Cancel…",
    "errors": "Retry the errors",
    "evidence": "Evidence",
    "note": "Note",
    "reason": "Reason",
    "refresh": "Take the project's files as they are now",
    "slots": "More slots",
}


def worded_for(request: Request, message: str) -> str:
    def name_of(option: Option) -> str:
        if _is_from_form(request) and option.name in CONTROLS:
            return f"“{CONTROLS[option.name]}”"
        return f"`{option.name}`"

    return reworded(message, name_of)


def problems_for(request: Request, error: Exception) -> list[str]:
    if not isinstance(error, BadInput):
        # str() would make plain text of an Advice.
        return [worded_for(request, error.args[0] if isinstance(error, Refused) else str(error))]
    return [str(_problem_for(request, problem)) for problem in error.problems]


def _problem_for(request: Request, problem: Problem) -> Problem:
    problem = replace(problem, message=worded_for(request, problem.message))
    # A place without a file is a field of the request.
    if _is_from_form(request) and not problem.file:
        return replace(problem, place=CONTROLS.get(problem.place, problem.place))
    return problem


def _is_from_form(request: Request) -> bool:
    return "dispatch-form" in request.headers
