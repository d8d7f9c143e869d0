"""The half of `Run` that reads: its status, cards, results, events and logs."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from dispatch.board.backend import Backend
from dispatch.board.outages import Pause, Steps, deadline_after, retries_in_outage, run_steps
from dispatch.board.reads.diffs import add_diffs
from dispatch.board.reads.run_statistics import RunStatistics, replaced_secret_warnings
from dispatch.model.contract.card import Result
from dispatch.model.contract.checkout import is_checkout
from dispatch.model.errors import NotFound, Refused, check_choice, unknown_name
from dispatch.model.states import NEEDS_PERSON, SUCCEEDED, State
from dispatch.model.views.cards import Answer, CardDetail, CardView, Choice, Event, LogChunk
from dispatch.model.views.runs import RerunReport, RunSummary, RunView
from dispatch.snapshots import folders, references
from dispatch.snapshots.git import checkouts
from dispatch.store import records
from dispatch.store.blobs import blob_size, read_blob, stream_blob
from dispatch.store.dataflow import inputs, results
from dispatch.store.queries import answers, card_queries, event_queries, questions, run_queries

_PAGE = 500
_LATEST_EVENTS = 200
_SHORTEST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.2


class RunReader:
    def __init__(self, backend: Backend, run_id: str) -> None:
        self.id = run_id
        self._backend = backend
        self._store = backend.store

    def summary(self) -> RunSummary:
        """The status and the counts, without the cards."""
        with self._store.read() as connection:
            summary = run_queries.run_summary(connection, self.id)
            self._backend.explainer(connection).explain_runs([summary])
        return summary

    @property
    def statistics(self) -> RunStatistics:
        return RunStatistics(self._backend, self.id)

    def poll(self) -> RunView:
        """The run's board: one card per stage, each with the reason why it is not moving."""
        if self._is_running():
            self._backend.waker.ensure_fleet(after_down=False)
        with self._store.read() as connection:
            stages = card_queries.stage_rows(connection, self.id)
            summary = run_queries.run_summary(connection, self.id)
            explainer = self._backend.explainer(connection)
            explainer.explain_runs([summary])
            cards = explainer.explained(stages)
            return RunView(
                **dict(summary),
                needs_person=card_queries.paths_needing_a_person(connection, self.id),
                cards=cards,
                parameters=run_queries.parameters_of(connection, self.id),
                rerun=run_queries.rerun_of(connection, self.id),
                errors=sum(card.errors for card in cards),
                warnings=replaced_secret_warnings(connection, self.id),
            )

    def wait(self, timeout: float | None = None) -> RunView:
        """Poll once the run has ended or needs a person, or when `timeout` seconds have passed.

        Within that time, it waits up to ten minutes for a store that cannot be reached.
        """
        return run_steps(self._wait_until(deadline_after(timeout)))

    async def wait_async(self, timeout: float | None = None) -> RunView:
        """`wait` for asyncio. It holds no thread while it sleeps, and cancelling it leaves the run alone.

        A board's async waits share about 250 reads a second, so each of 1,000 looks at its run every 4 seconds.
        """
        deadline = deadline_after(timeout)
        return await self._backend.async_waits.run_steps(self._wait_until(deadline), deadline)

    def while_running(self, timeout: float | None, *, starts_fleet: bool = True) -> Iterator[None]:
        """Yields after each look at the run, until it has ended or needs a person, or `timeout` has passed."""
        for pause in self._look_until(deadline_after(timeout), starts_fleet):
            if not pause.is_outage:
                yield
            time.sleep(pause.seconds)

    def cards(
        self,
        *,
        parent: str | None = None,
        state: State | None = None,
        role: str | None = None,
        search: str = "",
        in_content: bool = False,
        after: int = 0,
        limit: int | None = None,
        whole: bool = True,
    ) -> list[CardView]:
        """Cards at any depth, or one card's children, oldest first. The parent "" has the stages as children.

        `search` is text in the path or, with `in_content`, also in the item, the summary or the error.
        Unless `whole`, large outputs are left out.
        """
        check_choice("state", state, get_args(State))
        with self._store.read() as connection:
            rows = card_queries.card_page(
                connection,
                self.id,
                parent=parent,
                state=state,
                role=role,
                search=search,
                in_content=in_content,
                after=after,
                limit=limit,
                whole=whole,
            )
            return self._backend.explainer(connection).explained(rows, whole=whole)

    def iter_cards(self, *, parent: str | None = None, state: State | None = None) -> Iterator[CardView]:
        """Like `cards`, but page by page, for runs of any size."""
        after = 0
        while page := self.cards(parent=parent, state=state, after=after, limit=_PAGE, whole=False):
            for card in page:
                if card.output_omitted:
                    card.output = self._result(card.stage, own=True).output
                    card.output_omitted = False
                yield card
            after = page[-1].cursor

    def card(self, stage: str, *, whole: bool = True) -> CardDetail:
        """One card in full, with its latest events. Unless `whole`, a large output is left out."""
        with self._store.read() as connection:
            row = card_queries.card_at(connection, self.id, stage, whole=whole)
            (view,) = self._backend.explainer(connection).explained([row], whole=whole)
            given = inputs.card_fields(connection, self.id, row.spec, strict=False)
            wait = row.wait if row.state == "waiting" and row.wait else {}
            card = CardDetail(
                **dict(view),
                **{name: given[name] for name in ("params", "inputs", "folders", "item", "parameters")},
                details=questions.details_of(row),
                subject=wait.get("subject"),
                events=event_queries.latest_events(connection, row.id, _LATEST_EVENTS),
            )
        if card.waiting_for in NEEDS_PERSON:
            card.question_id = max((each.id for each in card.events if each.kind == "waiting"), default=0)
        if questions.is_choice(row):
            card.choices = [Choice.from_stored(choice) for choice in wait["details"]["choices"]]
        add_diffs(self._store, card, whole=whole)
        return card

    def answer(self, stage: str, question_id: int) -> Answer | None:
        """Who decided what, for a `question_id` that `card` gave. None while that question is open."""
        with self._store.read() as connection:
            return answers.answer_to(
                connection, card_queries.card_at(connection, self.id, stage), question_id
            )

    def output(self, stage: str) -> Any:
        """A stage that was revised gives the output of its accepted try. So do its artifacts, unless `own`."""
        result = self._result(stage)
        if result.continued:
            return None
        if result.state not in SUCCEEDED:
            raise Refused(f'"{stage}" is {result.state}, so it has no output')
        return result.output

    def artifact(self, stage: str, name: str, *, own: bool = False) -> bytes:
        """An artifact's content. For a file in a folder artifact, `name` is FOLDER/FILE."""
        return read_blob(self._store, self._artifact_file(stage, name, own))

    def stream_artifact(self, stage: str, name: str, *, own: bool = False) -> Iterator[bytes]:
        """The same as `artifact`, a few megabytes at a time."""
        return stream_blob(self._store, self._artifact_file(stage, name, own))

    def artifact_size(self, stage: str, name: str, *, own: bool = False) -> int:
        """In bytes."""
        return blob_size(self._store, self._artifact_file(stage, name, own))

    def artifact_names(self, stage: str, *, own: bool = False) -> list[str]:
        """Every name that `artifact` takes for this card."""
        return list(self._artifact_files(stage, own))

    def save_artifact(self, stage: str, name: str, target: str | PathLike[str]) -> Path:
        """Write an artifact, a file or a folder, to this path."""
        artifacts = self._result(stage).artifacts
        if name not in artifacts:
            raise NotFound(unknown_name("artifact", name, artifacts))
        return self.fetch(artifacts[name], target)

    def fetch(self, reference: str, target: str | PathLike[str]) -> Path:
        """Write a saved file or folder to this path, given a reference such as a card's inputs hold."""
        return references.unpack(reference, partial(stream_blob, self._store), Path(target))

    def rerun_report(self) -> RerunReport | None:
        """For a run that `rerun` started: what it took over, and what had been edited since."""
        with self._store.read() as connection:
            return run_queries.rerun_of(connection, self.id)

    def records(self, namespace: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """What the run's cards have put in `Context.records`."""
        return records.all_records(self._store, self.id, namespace, prefix)

    def events(self, stage: str | None = None, *, after: int = 0, limit: int = 1000) -> list[Event]:
        """What happened in the run, or to one card, in order. For the next page, pass the last id as `after`."""
        with self._store.read() as connection:
            card_id = None if stage is None else card_queries.find_card(connection, self.id, stage)
            return event_queries.event_page(connection, self.id, card_id, after, limit)

    def logs(self, stage: str | None = None, *, after: int = 0, limit: int = 100) -> list[LogChunk]:
        """The log of the run, or of one card, in chunks. For the next page, pass the last id as `after`."""
        with self._store.read() as connection:
            card_id = None if stage is None else card_queries.find_card(connection, self.id, stage)
            return event_queries.log_page(connection, self.id, card_id, after, limit)

    def _wait_until(self, deadline: float) -> Steps[RunView]:
        yield from self._look_until(deadline, starts_fleet=True)
        return (yield from retries_in_outage(self.poll, deadline))

    def _look_until(self, deadline: float, starts_fleet: bool) -> Steps[None]:
        """It looks often at first, and later five times a second."""
        started = time.monotonic()
        keep_fleet_up: Callable[[], None] = self._backend.waker.ensure_fleet
        while time.monotonic() < deadline:
            is_running = yield from retries_in_outage(self._is_running, deadline)
            if not is_running:
                return
            if starts_fleet:
                yield from retries_in_outage(keep_fleet_up, deadline)
                # From now on, a fleet that someone takes down stays down.
                keep_fleet_up = self._backend.waker.replace_dead_fleet
            seconds = (time.monotonic() - started) / 50
            yield Pause(min(max(seconds, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))

    def _is_running(self) -> bool:
        with self._store.read() as connection:
            # A run that was running when its store moved would seem to be so for ever.
            self._store.require_usable(connection)
            return run_queries.is_running(connection, self.id)

    def _result(self, stage: str, own: bool = False) -> Result:
        with self._store.read() as connection:
            # For an unknown path, this raises NotFound with a suggestion.
            card_queries.find_card(connection, self.id, stage)
            if own:
                return results.own_result(connection, self.id, stage)
            return results.results_at(connection, self.id, [stage])[stage]

    def _artifact_file(self, stage: str, name: str, own: bool) -> str:
        artifacts = self._artifact_files(stage, own)
        if name not in artifacts:
            raise NotFound(unknown_name("artifact", name, artifacts))
        return artifacts[name]

    def _artifact_files(self, stage: str, own: bool) -> dict[str, str]:
        with self._store.read() as connection:
            row = card_queries.card_at(connection, self.id, stage)
            if not own and (accepted := results.replacement_of(connection, row)):
                return self._artifact_files(accepted, own=True)
        artifacts = dict((row.result or {}).get("artifacts", {}))
        for folder, reference in list(artifacts.items()):
            if is_checkout(reference):
                artifacts[folder] = checkouts.read(reference, partial(stream_blob, self._store)).files
            if artifacts[folder].startswith("folder:"):
                inside = folders.files_in(read_blob(self._store, artifacts.pop(folder)))
                artifacts |= {f"{folder}/{name}": file for name, file in inside.items()}
        return artifacts
