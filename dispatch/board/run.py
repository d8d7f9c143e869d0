"""One run, with every move that can be made on it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TextIO, TypedDict, Unpack

from dispatch import files
from dispatch.board.backend import Backend
from dispatch.board.reads.run_reader import RunReader
from dispatch.model.contract.card import Signal
from dispatch.model.errors import Refused
from dispatch.model.security.callers import Author, name_of
from dispatch.model.security.scrub import Scrubber
from dispatch.model.states import UNFINISHED, Mode, State
from dispatch.model.values import Source
from dispatch.model.views.runs import CancelledRun, RerunReport
from dispatch.store.moves import handover
from dispatch.store.queries import cancelling, card_queries, run_queries

if TYPE_CHECKING:
    from dispatch.board.transfer.list_exports import ExportedList


class RerunChanges(TypedDict, total=False):
    """What is left out, or None, is as in the earlier run. `parameters` are laid over those that it was given."""

    workflow: Source | None
    runtime_map: Source | Sequence[Source] | None
    goal: str | None
    mode: Mode | None
    parameters: Mapping[str, Any] | None
    budget_usd: float | None
    by: Author


class Run(RunReader):
    """Get one from `Board.submit` or `Board.run`."""

    def __init__(self, backend: Backend, run_id: str, warnings: Sequence[str] = ()) -> None:
        super().__init__(backend, run_id)
        # From the submit or the latest move made through this object.
        self.warnings = list(warnings)
        # What the latest `retry` took from today's files. What it could not take is in `warnings`.
        self.applied_edits: list[str] = []

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def cancel(self, stage: str | None = None, *, reason: str = "", by: Author = None) -> CancelledRun:
        """Cancel the run, or one card and all below it. What has already ended is left as it is.

        The view's `cancel` says what was stopped and what was kept.
        """
        from dispatch.store.moves import lifecycle

        message = f"cancelled by {name_of(by)}"
        if reason:
            message += f": {reason}"
        error = {"code": "CANCELLED", "message": self._scrubber().prose(message)}
        self._backend.waker.turn_webhook_on()
        with self._store.write(self.id) as transaction:
            handover.refuse_if_moved(transaction, self.id)
            card = None
            if stage is not None:
                card = transaction.card(card_queries.find_card(transaction.connection, self.id, stage))
            # A retry that is under way may yet reopen the card, so it is too soon to say that it has ended.
            is_undecided = transaction.run(self.id).is_moving
            if card is not None and not is_undecided:
                _refuse_ended(card.path, card.state)
            cancelled_at = transaction.now
            lifecycle.cancel_on_request(transaction, self.id, card, error)
        self.warnings = self._backend.finish_moves(self.id, transaction)
        if card is not None and is_undecided:
            _refuse_ended(card.path, self.card(card.path).state)
        with self._store.read() as connection:
            report = cancelling.report(connection, self.id, card.path if card else None, cancelled_at)
        return CancelledRun(**dict(self.poll()), cancel=report)

    def retry(
        self,
        stage: str | None = None,
        *,
        refresh: bool = False,
        errors: bool = False,
        budget_usd: float | None = None,
        by: Author = None,
        question_id: int | None = None,
    ) -> int:
        """Redo what did not complete, and return how many cards that reopened.

        `refresh` takes today's files; `errors` also redoes failures that a worker counted as results.
        A budget with which no waiting card could start is refused. `question_id` is as for `approve`.
        """
        # This imports the compiler, which a command that only reads should not wait for.
        from dispatch.board.moves.retries import retry

        done = retry(
            self._backend,
            self.id,
            stage,
            take_files=refresh,
            errors=errors,
            budget_usd=budget_usd,
            by=by,
            question_id=question_id,
        )
        self.applied_edits = done.applied_edits
        self.warnings = done.warnings
        return done.reopened

    def rerun(self, stage: str, **changes: Unpack[RerunChanges]) -> "Run":
        """Start a new run with today's files. It takes over the results that do not depend on this stage.

        The new run's `rerun_report()` says which those are, and which have since been edited.
        A run that was submitted as dicts needs `workflow` and `runtime_map`.
        """
        from dispatch.board.moves.reruns import Rerun

        rerun = Rerun(self._backend, self.id, stage, **changes)
        run_id = rerun.start()
        return Run(self._backend, run_id, rerun.report.warnings)

    def check_rerun(self, stage: str, **changes: Unpack[RerunChanges]) -> RerunReport:
        """What `rerun` would take over. Nothing is started."""
        from dispatch.board.moves.reruns import Rerun

        return Rerun(self._backend, self.id, stage, **changes).report

    def approve(
        self,
        stage: str,
        *,
        choice: int | None = None,
        note: str = "",
        by: Author = None,
        subject: str | None = None,
        question_id: int | None = None,
    ) -> None:
        """A gate with `choose` needs a `choice`, counted from 0.

        With `subject`, the hash from `card`, it is refused if the gate now asks about something else.
        With `question_id`, also from `card`, it is refused if anyone has answered since.
        At a gate with `approvers`, `by` must be one of them, from `Board.tokens.verify`.
        """
        signal = Signal("approve", name_of(by), note=note, subject=subject, choice=choice)
        self._signal(stage, signal, by, question_id)

    def reject(
        self,
        stage: str,
        *,
        needs_changes: bool = False,
        note: str = "",
        by: Author = None,
        subject: str | None = None,
        question_id: int | None = None,
    ) -> None:
        """Fail a gate or, with `needs_changes`, ask for a new try, which gets `note` as its feedback.

        The other arguments are as for `approve`.
        """
        kind: Literal["needs_changes", "reject"] = "needs_changes" if needs_changes else "reject"
        self._signal(stage, Signal(kind, name_of(by), note=note, subject=subject), by, question_id)

    def complete(
        self,
        stage: str,
        evidence: str | PathLike[str] | Mapping[str, Any],
        *,
        note: str = "",
        by: Author = None,
        question_id: int | None = None,
    ) -> None:
        """Hand a waiting card its evidence: a document, or the path of one.

        `note` is recorded with it, and a `manual` card adds it to the summary.
        """
        if isinstance(evidence, Mapping):
            source = "evidence"
            document = files.checked(evidence, source)
        else:
            source = str(Path(evidence))
            document = files.read_document(Path(evidence))
        signal = Signal("complete", name_of(by), note=note, evidence=document)
        self._signal(stage, signal, by, question_id, source)

    def export(self, folder: str | PathLike[str], *, move: bool = False, partial: bool = False) -> None:
        """Write cards.jsonl, events.jsonl, the artifacts, and all that `Board.import_run` needs.

        With `move`, this store gives the run up. Unless `partial`, a run that is still running is refused.
        """
        from dispatch.board.transfer.exports import export_run
        from dispatch.store.moves import chunks

        chunks.finish(self._store, self.id)
        export_run(self, self._store, Path(folder), move=move, while_running=partial)

    def export_list(
        self,
        stage: str,
        target: str | PathLike[str] | TextIO,
        format: Literal["csv", "jsonl"],
        *,
        with_items: bool = False,
        partial: bool = False,
        overwrite: bool = False,
    ) -> "ExportedList":
        """Write a stage's list to a file or a stream. `stage` may name a part of its result, as in "a.output.rows".

        For a `for_each`, `with_items` adds each card's item, and `partial` takes one that has not completed.
        """
        from dispatch.board.transfer.list_exports import ListExport

        export = ListExport(self._store, self.id, stage, with_items, partial)
        return export.write(target, format, overwrite=overwrite)

    def export_fixtures(self, folder: str | PathLike[str]) -> Path:
        """Record the results, and return a mock runtime map with which the workflow replays them offline."""
        from dispatch.board.transfer.fixtures import export_fixtures

        return export_fixtures(self._store, self.id, Path(folder))

    def _signal(
        self, stage: str, signal: Signal, by: Author, question_id: int | None, source: str = ""
    ) -> None:
        from dispatch.board.moves import signals
        from dispatch.store.moves import chunks

        scrubber = self._scrubber()
        self._backend.waker.replace_stale_fleet()
        # An imported run has no variables yet.
        self._backend.environments.keep(self.id)
        with chunks.write_after_moves(self._store, self.id) as transaction:
            warnings = signals.send_signal(
                transaction, self.id, stage, signal, by, scrubber, source, question_id
            )
        self.warnings = warnings + self._backend.waker.wake(())

    def _scrubber(self) -> Scrubber:
        with self._store.read() as connection:
            roles = run_queries.roles_of(connection, self.id)
        return self._backend.settings.scrubber(roles.values())


def _refuse_ended(path: str, state: State) -> None:
    if state not in (*UNFINISHED, "cancelled"):
        raise Refused(f'"{path}" is already {state}')
