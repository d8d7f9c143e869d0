"""The tools. Each is a model of its arguments, and its docstring is what the agent is told."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

from mcp.types import ToolAnnotations
from pydantic import BaseModel, ConfigDict, Field

from dispatch.board.board import Board
from dispatch.mcp import answers, pages
from dispatch.mcp.answers import Answer
from dispatch.model.errors import BadInput, StoreUnavailable
from dispatch.model.security.callers import Caller
from dispatch.model.states import RunStatus, State
from dispatch.model.urls import card_url
from dispatch.model.views.runs import RunView

# As a Caller, its parameters cannot name this machine's files. No token has a space in its name.
AGENT = Caller("MCP client", frozenset({"view", "submit", "operate"}))

# Clients commonly give up on a call after 60 seconds.
_LONGEST_WAIT_SECONDS = 45
_LAST_READ_SECONDS = 10
_RUNS_PER_PAGE = 20
_CARDS_PER_PAGE = 100

Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$")]
Stage = Annotated[str, Field(description="A stage's id, or any card's path, such as rows/17.")]
Offset = Annotated[int, Field(ge=0, description="The `next_offset` of the page before.")]


@dataclass(frozen=True)
class Service:
    board: Board
    # Where people reach the web board.
    board_url: str

    def describe(self, run: RunView, warnings_of_move: Sequence[str] = ()) -> Answer:
        run = replace(run, warnings=[*warnings_of_move, *run.warnings])
        asked = self.board.questions(run.run_id) if run.needs_person else []
        return answers.of_run(run, asked[0] if asked else None, self.board_url)


class Tool(BaseModel):
    # A misspelt argument must not be ignored.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    hints: ClassVar = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)

    async def call(self, service: Service) -> Answer:
        return await asyncio.to_thread(self.answer, service)

    def answer(self, service: Service) -> Answer:
        raise NotImplementedError


class RunTool(Tool):
    run_id: str = Field(description="From start_run or list_runs.")


class ListWorkflows(Tool):
    """List the workflows that can be started, each with the JSON Schema of its parameters."""

    offset: Offset = 0

    def answer(self, service: Service) -> Answer:
        found = service.board.workflows.all()
        shown = pages.first_that_fit([answers.of_workflow(each) for each in found[self.offset :]])
        end = self.offset + len(shown)
        answer: Answer = {"workflows": shown, "next_offset": end if end < len(found) else None}
        if not found:
            answer["advice"] = (
                f"Nothing is registered in the store of {service.board.home}. A person can run `dispatch register`,"
                " or give `dispatch mcp` the right --project."
            )
        return answer


class StartRun(Tool):
    """Start a run of a registered workflow, and return at once. It may cost money, and goes on after you leave."""

    # What a workflow does is not known here, and it may push or delete.
    hints: ClassVar = ToolAnnotations(
        read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=True
    )

    workflow: str = Field(description="A name from list_workflows.")
    parameters: dict[str, Any] | None = Field(
        None, description="As the workflow's schema has them. A file is its name and content, never a path."
    )
    key: str = Field(
        description="Names this request, as in triage-issue-42-2031-05-17. The same call with the same key returns"
        " the same run, however old, so it is safe to repeat. For a new run, use a new key."
    )

    def answer(self, service: Service) -> Answer:
        asked_at = service.board.statistics.now()
        run = service.board.workflows.start(self.workflow, parameters=self.parameters, key=self.key, by=AGENT)
        view = run.poll()
        return {"already_started": view.created_at < asked_at, **service.describe(view, run.warnings)}


class ListRuns(Tool):
    """List runs, newest first, whoever started them."""

    workflow: Line | None = None
    status: RunStatus | None = None
    before: float | None = Field(None, description="The `next_before` of the page before.")

    def answer(self, service: Service) -> Answer:
        found = service.board.runs(
            workflow=self.workflow, status=self.status, before=self.before, limit=_RUNS_PER_PAGE + 1
        )
        shown = found[:_RUNS_PER_PAGE]
        return {
            "runs": [answers.of_summary(run) for run in shown],
            "next_before": shown[-1].created_at if len(found) > len(shown) else None,
        }


class GetRun(RunTool):
    """A run's status, cost and stages as they are now, and what it asks of a person."""

    def answer(self, service: Service) -> Answer:
        return service.describe(service.board.run(self.run_id).poll())


class WaitForRun(RunTool):
    """Wait until a run ends or needs a person, then answer as get_run does. If it is still running, call again.

    Giving up on this call does not stop the run.
    """

    timeout: float = Field(30, ge=0, le=_LONGEST_WAIT_SECONDS, description="The most seconds that it waits.")

    async def call(self, service: Service) -> Answer:
        try:
            async with asyncio.timeout(self.timeout + _LAST_READ_SECONDS):
                run = await asyncio.to_thread(service.board.run, self.run_id)
                view = await run.wait_async(self.timeout)
                return await asyncio.to_thread(service.describe, view)
        except TimeoutError:
            raise StoreUnavailable("the store did not answer in time") from None


class CancelRun(RunTool):
    """Cancel a whole run. Work under way is stopped, and what has completed is kept. You cannot undo it."""

    hints: ClassVar = ToolAnnotations(
        read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=False
    )

    # There is no `stage`: under `on_failure: continue`, a run would go on past a gate that was cancelled.
    reason: str = Field("", max_length=1000, description="It is recorded with the run.")

    def answer(self, service: Service) -> Answer:
        run = service.board.run(self.run_id)
        if run.id != self.run_id:
            raise BadInput(f'a cancel needs the whole id of the run. "{self.run_id}" is now {run.id}')
        view = run.cancel(reason=self.reason, by=AGENT)
        return {"cancel": str(view.cancel), **service.describe(view, run.warnings)}


class ListCards(RunTool):
    """List a run's cards at any depth, oldest first. A card is one unit of work, such as an item of a fan-out."""

    parent: str | None = Field(None, description='Only this card\'s children. "" gives the stages.')
    state: State | None = None
    after: int = Field(0, ge=0, lt=2**63, description="The `next_after` of the page before.")

    def answer(self, service: Service) -> Answer:
        found = service.board.run(self.run_id).cards(
            parent=self.parent, state=self.state, after=self.after, limit=_CARDS_PER_PAGE + 1, whole=False
        )
        shown = pages.first_that_fit([answers.of_card(card) for card in found[:_CARDS_PER_PAGE]])
        next_after = found[len(shown) - 1].cursor if len(found) > len(shown) else None
        return {"cards": shown, "next_after": next_after}


class ReadCard(RunTool):
    """Read a card's whole summary, error, instruction and question, and the names of its artifacts, as JSON."""

    stage: Stage
    offset: Offset = 0

    def answer(self, service: Service) -> Answer:
        run = service.board.run(self.run_id)
        card = answers.of_whole_card(run.card(self.stage, whole=False), run.artifact_names(self.stage))
        return pages.page_of_value(card, self.offset)


class ReadOutput(RunTool):
    """Read the output of a card that has completed. A long one comes in pages of text, which you join."""

    stage: Stage
    offset: Offset = 0

    def answer(self, service: Service) -> Answer:
        run = service.board.run(self.run_id)
        page = pages.page_of_value(run.output(self.stage), self.offset)
        return {"card": answers.of_card(run.card(self.stage, whole=False)), **page}


class ReadArtifact(RunTool):
    """Read a text file that a card has saved. A long one comes in pages."""

    stage: Stage
    name: str = Field(description="From read_card. A file in a folder is FOLDER/FILE.")
    offset: Offset = 0

    def answer(self, service: Service) -> Answer:
        run = service.board.run(self.run_id)
        size = run.artifact_size(self.stage, self.name)
        url = service.board_url + card_url(run.id, self.stage)
        page = pages.page_of_file(run.stream_artifact(self.stage, self.name), size, self.offset, url)
        return {"card": answers.of_card(run.card(self.stage, whole=False)), **page}


TOOLS: dict[str, type[Tool]] = {
    "list_workflows": ListWorkflows,
    "start_run": StartRun,
    "list_runs": ListRuns,
    "get_run": GetRun,
    "wait_for_run": WaitForRun,
    "cancel_run": CancelRun,
    "list_cards": ListCards,
    "read_card": ReadCard,
    "read_output": ReadOutput,
    "read_artifact": ReadArtifact,
}
