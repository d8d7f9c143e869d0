"""Dispatch's public Python names. With `commands`, `files`, `testing` and `views`, they are the whole API.

Names are imported on first use, so that `dispatch --help` and runners start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dispatch.board.board import Board, CheckReport
    from dispatch.board.run import Run
    from dispatch.model.card import Card, Result, Signal, digest
    from dispatch.model.context import Context
    from dispatch.model.environment import base_environment
    from dispatch.model.errors import (
        BadInput,
        BudgetExhausted,
        CodeFailed,
        DispatchError,
        Interrupted,
        NotFound,
        Problem,
        Refused,
        Retryable,
        StoreUnavailable,
        unknown_name,
    )
    from dispatch.model.evidence import evidence_problems, failed_validation, make_evidence
    from dispatch.model.json_forms import as_json
    from dispatch.model.keys import misspelling_of, only_describes
    from dispatch.model.outcomes import Child, Completed, Failed, Outcome, Spawned, Stopped, Take, Waiting
    from dispatch.model.scrub import scrub_credentials
    from dispatch.model.secrets import looks_secret
    from dispatch.model.views import CardDetail, CardView, RunSummary, RunView
    from dispatch.model.worker import CodeRef, Config, NodeCheck, NodePath, Preflight, ShippedPath, Worker
    from dispatch.outputs import check_output_folder, mark_as_output, output_folder
    from dispatch.plugins import extension_names, load_extension
    from dispatch.runner.loading import load_code
    from dispatch.runner.process import keep_warm
    from dispatch.validation import parse

_HOMES = {
    "board.board": "Board CheckReport",
    "board.run": "Run",
    "model.card": "Card Result Signal digest",
    "model.context": "Context",
    "model.environment": "base_environment",
    "model.errors": "BadInput BudgetExhausted CodeFailed DispatchError Interrupted NotFound Problem Refused"
    " Retryable StoreUnavailable unknown_name",
    "model.evidence": "evidence_problems failed_validation make_evidence",
    "model.json_forms": "as_json",
    "model.keys": "misspelling_of only_describes",
    "model.outcomes": "Child Completed Failed Outcome Spawned Stopped Take Waiting",
    "model.scrub": "scrub_credentials",
    "model.secrets": "looks_secret",
    "model.views": "CardDetail CardView RunSummary RunView",
    "model.worker": "CodeRef Config NodeCheck NodePath Preflight ShippedPath Worker",
    "outputs": "check_output_folder mark_as_output output_folder",
    "plugins": "extension_names load_extension",
    "runner.loading": "load_code",
    "runner.process": "keep_warm",
    "validation": "parse",
}

__all__ = [
    "BadInput",
    "Board",
    "BudgetExhausted",
    "Card",
    "CardDetail",
    "CardView",
    "CheckReport",
    "Child",
    "CodeFailed",
    "CodeRef",
    "Completed",
    "Config",
    "Context",
    "DispatchError",
    "Failed",
    "Interrupted",
    "NodeCheck",
    "NodePath",
    "NotFound",
    "Outcome",
    "Preflight",
    "Problem",
    "Refused",
    "Result",
    "Retryable",
    "Run",
    "RunSummary",
    "RunView",
    "ShippedPath",
    "Signal",
    "Spawned",
    "Stopped",
    "StoreUnavailable",
    "Take",
    "Waiting",
    "Worker",
    "as_json",
    "base_environment",
    "check_output_folder",
    "digest",
    "evidence_problems",
    "extension_names",
    "failed_validation",
    "keep_warm",
    "load_code",
    "load_extension",
    "looks_secret",
    "make_evidence",
    "mark_as_output",
    "misspelling_of",
    "only_describes",
    "output_folder",
    "parse",
    "scrub_credentials",
    "unknown_name",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"dispatch.{module}"), name)
    raise AttributeError(f"module 'dispatch' has no attribute {name!r}")
