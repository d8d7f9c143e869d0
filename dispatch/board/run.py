"""One run: looking at it, and every move on it."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, or_

from dispatch import files, folders
from dispatch.board import people
from dispatch.board.explain import Explainer
from dispatch.board.statistics import RunStatistics
from dispatch.model.card import Signal
from dispatch.model.errors import NotFound, Refused, StoreUnavailable, unknown_name
from dispatch.model.role import Role
from dispatch.model.scrub import REPLACED, Scrubber, replaced_in_result
from dispatch.model.states import SUCCEEDED, UNFINISHED, State
from dispatch.model.views import CardDetail, CardView, Event, LogChunk, RunSummary, RunView
from dispatch.store import inputs, lifecycle, queries, records, results
from dispatch.store.blobs import read_blob
from dispatch.store.tables import cards, lines

if TYPE_CHECKING:
    from dispatch.board.board import Board

_PAGE = 500
_SHOWN_WARNINGS = 5
_OUTAGE_PATIENCE_SECONDS = 30


class Run:
    def __init__(self, board: "Board", run_id: str) -> None:
        self.id = run_id
        # From the submit or the latest move made through this object.
        self.warnings: list[str] = []
        # What the latest `retry` took from today's files. What it could not take is in `warnings`.
        self.applied_edits: list[str] = []
        self._board = board
        self._store = board._store

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    # Looking

    def summary(self) -> RunSummary:
        """The status and the counts, in one cheap read."""
        with self._store.read() as connection:
            return queries.run_summary(connection, self.id)

    @property
    def statistics(self) -> RunStatistics:
        return RunStatistics(self)

    def poll(self) -> RunView:
        """The run's board: one card per stage, each with the reason why it is not moving."""
        if self.summary().status == "running":
            self._board._waker.keep_going(after_down=False)
        with self._store.read() as connection:
            stages = queries.card_rows(connection, cards.c.run_id == self.id, cards.c.parent_id == 0)
            return RunView(
                **dict(queries.run_summary(connection, self.id)),
                needs_person=queries.paths_needing_a_person(connection, self.id),
                cards=self._explainer(connection).explained(list(stages)),
                warnings=self._replaced_secrets(connection),
            )

    def wait(self, timeout: float | None = None) -> RunView:
        """Poll once the run has ended or needs a person, or when `timeout` seconds have passed."""
        for _ in self._while_running(timeout):
            pass
        return self.poll()

    def cards(
        self,
        *,
        parent: str | None = None,
        state: State | None = None,
        role: str | None = None,
        search: str = "",
        after: int = 0,
        limit: int | None = None,
        whole: bool = True,
    ) -> list[CardView]:
        """Cards at any depth, or one card's children, oldest first. The parent "" has the stages as children.

        `search` is text in the path. Unless `whole`, large outputs are left out.
        """
        where = [cards.c.run_id == self.id, cards.c.id > after]
        with self._store.read() as connection:
            if parent is not None:
                parent_id = queries.find_card(connection, self.id, parent) if parent else 0
                where.append(cards.c.parent_id == parent_id)
            if state is not None:
                where.append(cards.c.state == state)
            if role is not None:
                where.append(or_(lines.c.role == role, records.starts_with(lines.c.role, f"{role}:")))
            if search:
                where.append(cards.c.path.icontains(search, autoescape=True))
            rows = queries.card_rows(connection, *where, limit=limit, whole=whole)
            return self._explainer(connection).explained(list(rows), whole=whole)

    def iter_cards(self, *, parent: str | None = None, state: State | None = None) -> Iterator[CardView]:
        """Like `cards`, but page by page, for runs of any size."""
        after = 0
        while page := self.cards(parent=parent, state=state, after=after, limit=_PAGE, whole=False):
            for card in page:
                yield (
                    card.model_copy(
                        update={"output": self._result(card.stage, own=True).output, "output_omitted": False}
                    )
                    if card.output_omitted
                    else card
                )
            after = page[-1].cursor

    def card(self, stage: str, *, whole: bool = True) -> CardDetail:
        """One card in full, with its latest events. Unless `whole`, a large output is left out."""
        with self._store.read() as connection:
            card_id = queries.find_card(connection, self.id, stage)
            (row,) = queries.card_rows(connection, cards.c.id == card_id, whole=whole)
            (view,) = self._explainer(connection).explained([row], whole=whole)
            given = inputs.card_fields(connection, self.id, row.spec, strict=False)
            wait = row.wait if row.state == "waiting" and row.wait else {}
            return CardDetail(
                **dict(view),
                **{name: given[name] for name in ("params", "inputs", "folders", "item")},
                details=wait.get("details"),
                subject=wait.get("subject"),
                events=queries.event_page(connection, self.id, card_id, 0, 200, story=True),
            )

    def output(self, stage: str) -> Any:
        """For a stage that was revised, that of the accepted try. So it is with artifacts, unless `own`."""
        result = self._result(stage)
        if result.state not in SUCCEEDED:
            raise Refused(f'"{stage}" is {result.state}, so it has no output')
        return result.output

    def artifact(self, stage: str, name: str, *, own: bool = False) -> bytes:
        """An artifact's content. For a file in a folder artifact, `name` is FOLDER/FILE."""
        artifacts = self._artifact_files(stage, own)
        if name not in artifacts:
            raise NotFound(unknown_name("artifact", name, artifacts))
        return read_blob(self._store, artifacts[name])

    def artifact_names(self, stage: str, *, own: bool = False) -> list[str]:
        """Every name that `artifact` takes for this card."""
        return list(self._artifact_files(stage, own))

    def records(self, namespace: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """What the run's cards have put in `Context.records`."""
        return records.all_records(self._store, self.id, namespace, prefix)

    def events(self, stage: str | None = None, *, after: int = 0, limit: int = 1000) -> list[Event]:
        with self._store.read() as connection:
            card_id = None if stage is None else queries.find_card(connection, self.id, stage)
            return queries.event_page(connection, self.id, card_id, after, limit)

    def logs(self, stage: str | None = None, *, after: int = 0, limit: int = 100) -> list[LogChunk]:
        with self._store.read() as connection:
            card_id = None if stage is None else queries.find_card(connection, self.id, stage)
            return queries.log_page(connection, self.id, card_id, after, limit)

    # Moves

    def cancel(self, stage: str | None = None, *, reason: str = "", by: str | None = None) -> RunView:
        """Cancel the run, or one card and all below it. What has already ended is left as it is."""
        who, scrubber = by or people.current_user(), self._scrubber()
        error = {
            "code": "CANCELLED",
            "message": scrubber.prose(f"cancelled by {who}: {reason}".removesuffix(": ")),
        }
        with self._store.write() as ledger:
            if stage is None:
                lifecycle.cancel_children(ledger, self.id, 0, error)
            else:
                card = ledger.card(queries.find_card(ledger.connection, self.id, stage))
                if card.state not in (*UNFINISHED, "cancelled"):
                    raise Refused(f'"{stage}" is already {card.state}')
                lifecycle.cancel(ledger, card, error)
        self.warnings = self._board._waker.wake(())
        return self.poll()

    def retry(
        self,
        stage: str | None = None,
        *,
        refresh: bool = False,
        errors: bool = False,
        budget_usd: float | None = None,
    ) -> int:
        """Redo what did not complete, and return how many cards that reopened.

        `refresh` takes today's files; `errors` also redoes failures that a worker counted as results.
        """
        from dispatch.board.retrying import retry

        return retry(self, stage, take_files=refresh, errors=errors, budget_usd=budget_usd)

    def approve(
        self, stage: str, *, note: str = "", by: str | None = None, subject: str | None = None
    ) -> None:
        """With `subject`, the hash from `card`, it is refused if the gate now asks about something else."""
        self._signal(stage, Signal("approve", by or people.current_user(), note=note, subject=subject))

    def reject(
        self,
        stage: str,
        *,
        needs_changes: bool = False,
        note: str = "",
        by: str | None = None,
        subject: str | None = None,
    ) -> None:
        kind: Any = "needs_changes" if needs_changes else "reject"
        self._signal(stage, Signal(kind, by or people.current_user(), note=note, subject=subject))

    def complete(
        self, stage: str, evidence: str | PathLike[str] | Mapping[str, Any], *, by: str | None = None
    ) -> None:
        """Hand a waiting card its evidence: a document, or the path of one."""
        source = "evidence" if isinstance(evidence, Mapping) else str(Path(evidence))
        document = (
            files.checked(evidence, source)
            if isinstance(evidence, Mapping)
            else files.read_document(Path(evidence))
        )
        self._signal(stage, Signal("complete", by or people.current_user(), evidence=document), source)

    # Files

    def save_artifact(self, stage: str, name: str, target: str | PathLike[str]) -> Path:
        """Write an artifact, a file or a folder, to this path."""
        artifacts = self._result(stage).artifacts
        if name not in artifacts:
            raise NotFound(unknown_name("artifact", name, artifacts))
        return folders.unpack(artifacts[name], partial(read_blob, self._store), Path(target))

    def export(self, folder: str | PathLike[str]) -> None:
        """Write cards.jsonl, events.jsonl, the artifacts, and all that `Board.import_run` needs."""
        from dispatch.board.exporting import export

        export(self, Path(folder))

    def export_fixtures(self, folder: str | PathLike[str]) -> Path:
        """Record the results, and return a mock runtime map with which the workflow replays them offline."""
        from dispatch.board.recording import record_fixtures

        return record_fixtures(self, Path(folder))

    def _while_running(self, timeout: float | None, *, starts_fleet: bool = True) -> Iterator[None]:
        """Yields after each look: often at first, then five times a second."""
        started = answered = time.monotonic()
        fleet_checked = None
        while timeout is None or time.monotonic() < started + timeout:
            try:
                with self._store.read() as connection:
                    if not queries.is_running(connection, self.id):
                        return
                answered = time.monotonic()
                if starts_fleet and fleet_checked is None:
                    self._board._waker.keep_going()
                    fleet_checked = answered
                elif fleet_checked is not None and answered >= fleet_checked + 1:
                    # A fleet that has died is replaced; one that someone took down meanwhile is not.
                    self._board._waker.keep_going(after_down=False)
                    fleet_checked = answered
            except StoreUnavailable:
                # A database restart should not end a wait of hours.
                if time.monotonic() > answered + _OUTAGE_PATIENCE_SECONDS:
                    raise
            yield
            time.sleep(min(max((time.monotonic() - started) / 200, 0.005), 0.2))

    def _signal(self, stage: str, signal: Signal, source: str = "") -> None:
        scrubber, waker = self._scrubber(), self._board._waker
        waker.replace_stale_fleet()
        # An imported run has none yet.
        waker.keep_environment(self.id)
        with self._store.write() as ledger:
            warnings = people.send_signal(ledger, self.id, stage, signal, scrubber, source)
        self.warnings = warnings + waker.wake(())

    def _result(self, stage: str, own: bool = False) -> Any:
        with self._store.read() as connection:
            queries.find_card(connection, self.id, stage)
            if own:
                return results.own_result(connection, self.id, stage)
            return results.results_at(connection, self.id, [stage])[stage]

    def _artifact_files(self, stage: str, own: bool) -> dict[str, str]:
        with self._store.read() as connection:
            card_id = queries.find_card(connection, self.id, stage)
            (row,) = queries.card_rows(connection, cards.c.id == card_id)
            if not own and (accepted := results.replacement_of(connection, row)):
                return self._artifact_files(accepted, own=True)
        artifacts = dict((row.result or {}).get("artifacts", {}))
        for folder, reference in list(artifacts.items()):
            if reference.startswith("folder:"):
                inside = folders.files_in(read_blob(self._store, artifacts.pop(folder)))
                artifacts |= {f"{folder}/{name}": file for name, file in inside.items()}
        return artifacts

    def _explainer(self, connection: Connection) -> Explainer:
        return Explainer(connection, self._store.now(connection), self._board._waker.is_starting)

    def _roles(self) -> list[Role]:
        with self._store.read() as connection:
            return list(queries.roles_of(connection, self.id).values())

    def _scrubber(self) -> Scrubber:
        return self._board._settings.scrubber(self._roles())

    def _replaced_secrets(self, connection: Connection) -> list[str]:
        page = records.scan_records(connection, self.id, REPLACED, "", 0)
        warnings = [replaced_in_result(path, variables) for _, path, variables in page[:_SHOWN_WARNINGS]]
        if len(page) > _SHOWN_WARNINGS:
            warnings.append("secrets are replaced in more results too. Each card's log says so.")
        return warnings
