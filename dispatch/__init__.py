"""Dispatch's public Python names.

Workers may also import the modules commands, files, jail, json_schemas, lazy, programs, rendering, testing and views.
Names are imported on first use, so that `dispatch --help` and runners start quickly.
"""

from typing import TYPE_CHECKING

from dispatch.lazy import lazy_exports

if TYPE_CHECKING:
    from dispatch.board.board import Board as Board, CheckReport as CheckReport
    from dispatch.board.run import Run as Run
    from dispatch.compiler.maps import GeneratedMap as GeneratedMap
    from dispatch.model.contract.card import (
        Card as Card,
        Result as Result,
        Signal as Signal,
        digest as digest,
    )
    from dispatch.model.contract.checkout import (
        Checkout as Checkout,
        has_credentials as has_credentials,
        is_git_url as is_git_url,
    )
    from dispatch.model.contract.context import Context as Context, RunnerFunction as RunnerFunction
    from dispatch.model.contract.outcomes import (
        REHEARSAL_FAULTS as REHEARSAL_FAULTS,
        Child as Child,
        Completed as Completed,
        Estimate as Estimate,
        Failed as Failed,
        Outcome as Outcome,
        Spawned as Spawned,
        Stopped as Stopped,
        Take as Take,
        Waiting as Waiting,
    )
    from dispatch.model.contract.sandbox import Sandbox as Sandbox, SandboxNeeds as SandboxNeeds
    from dispatch.model.contract.worker import (
        CodeRef as CodeRef,
        Config as Config,
        NodeCheck as NodeCheck,
        NodePath as NodePath,
        Preflight as Preflight,
        RoleOrigin as RoleOrigin,
        ShippedPath as ShippedPath,
        Worker as Worker,
    )
    from dispatch.model.errors import (
        BadInput as BadInput,
        BudgetExhausted as BudgetExhausted,
        CodeFailed as CodeFailed,
        DispatchError as DispatchError,
        Forbidden as Forbidden,
        Interrupted as Interrupted,
        NotFound as NotFound,
        Problem as Problem,
        Refused as Refused,
        Retryable as Retryable,
        StoreUnavailable as StoreUnavailable,
        unknown_name as unknown_name,
    )
    from dispatch.model.json_forms import as_json as as_json
    from dispatch.model.security.callers import Caller as Caller
    from dispatch.model.security.certificates import with_certificate_advice as with_certificate_advice
    from dispatch.model.security.environment import (
        SANDBOX_VARIABLE as SANDBOX_VARIABLE,
        base_environment as base_environment,
    )
    from dispatch.model.security.scrub import scrub_credentials as scrub_credentials
    from dispatch.model.security.secrets import looks_secret as looks_secret
    from dispatch.model.states import SUCCEEDED as SUCCEEDED, UNFINISHED as UNFINISHED, Mode as Mode
    from dispatch.model.values import FileContent as FileContent
    from dispatch.model.views.cards import CardDetail as CardDetail, CardView as CardView
    from dispatch.model.views.runs import RunSummary as RunSummary, RunView as RunView
    from dispatch.model.wording.exceptions import describe_exception as describe_exception
    from dispatch.model.wording.keys import misspelling_of as misspelling_of, only_describes as only_describes
    from dispatch.model.wording.money import (
        format_budget as format_budget,
        format_usd as format_usd,
        rounded_up_usd as rounded_up_usd,
    )
    from dispatch.model.wording.plurals import counted as counted
    from dispatch.model.wording.summaries import summary_of as summary_of
    from dispatch.model.workflow.evidence import (
        evidence_problems as evidence_problems,
        failed_validation as failed_validation,
        make_evidence as make_evidence,
    )
    from dispatch.model.workflow.expressions import Condition as Condition
    from dispatch.outputs import (
        check_output_folder as check_output_folder,
        check_report_file as check_report_file,
        mark_as_output as mark_as_output,
        output_folder as output_folder,
        write_report as write_report,
    )
    from dispatch.plugins import extension_names as extension_names, load_extension as load_extension
    from dispatch.runner.loading import load_code as load_code
    from dispatch.runner.process import keep_warm as keep_warm
    from dispatch.runner.sandbox.model_calls import (
        ask_model as ask_model,
        can_ask_model as can_ask_model,
        passes_on_model_calls as passes_on_model_calls,
    )
    from dispatch.validation import parse as parse
else:
    __getattr__ = lazy_exports(__name__)
