"""Runs and cards as a terminal shows them."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dispatch.cli.output import cost_text, emit, printable
from dispatch.model.states import COLUMNS, UNFINISHED
from dispatch.model.times import local_time
from dispatch.model.views.cards import CardDetail, CardView, Choice, Diff
from dispatch.model.views.fleet import NodeView
from dispatch.model.views.runs import RunSummary, RunView
from dispatch.model.wording.money import format_usd
from dispatch.model.wording.plurals import counted

_COLOURS = {
    "ready": "cyan",
    "running": "blue",
    "waiting": "yellow",
    "completed": "green",
    "planned": "green",
    "failed": "red",
    "blocked": "magenta",
    "cancelled": "magenta",
}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_CARDS_PER_COLUMN = 8
_OTHER_ANSWERS = (
    "In place of `approve`, `show` prints what it asks about, and `reject` refuses it or asks for changes."
)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    drawn = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        drawn.add_column(heading, overflow="fold")
    for row in rows:
        drawn.add_row(*map(_cell, row))
    return drawn


def emit_table(
    value: Any, headings: Sequence[str], rows: Sequence[Sequence[Any]], if_empty: str = ""
) -> None:
    """A command's result: `value` with --json, else the table, or `if_empty` where it has no rows."""
    emit(value, (lambda: table(headings, rows)) if rows else if_empty)


def state(name: str) -> Text:
    return Text(name, _COLOURS.get(name, "dim"))


def run_status(run: RunSummary) -> Text:
    return Text("stalled", "red") if run.stalled else state(run.status)


def nodes_table(nodes: Iterable[NodeView]) -> Table:
    rows = (
        [
            f"{node.id} (draining)" if node.draining else node.id,
            "by the fleet" if node.is_local else "by hand",
            f"{node.busy}/{node.slots}",
            node.versions_text,
        ]
        for node in nodes
    )
    return table(["NODE", "STARTED", "BUSY", "VERSIONS"], rows)


def cost_and_forecast(run: RunSummary) -> str:
    if run.forecast is None:
        return cost_text(run)
    forecast = f"forecast {run.forecast.amount}"
    return forecast if run.is_unspent_dry_run else f"{cost_text(run)}, {forecast}"


def progress(run: RunSummary) -> tuple[int, int]:
    """How many cards have settled, and how many there are."""
    settled = sum(number for name, number in run.counts.items() if name not in UNFINISHED)
    return settled, sum(run.counts.values())


def note(card: CardView) -> str:
    """The one line that says most about a card."""
    error = f"{card.error.code}: {card.error.message}" if card.error else None
    said = [error, card.why, None if card.stopping else card.stop_report]
    line = "; ".join(filter(None, said)) or card.summary or ""
    if card.replaced_by:
        line = f"revised; the accepted try is {card.replaced_by}"
    elif card.state == "completed" and card.synthesized_from not in (None, card.stage):
        line = f"[after the synthesized result of {card.synthesized_from}] {line}"
    if card.taken_from:
        line = f"[taken over] {line}"
    first, _, rest = line.strip().partition("\n")
    return first[:300] + (" ..." if rest or len(first) > 300 else "")


def run_board(run: RunView) -> RenderableType:
    rows = ([card.stage, card.role, card.mode, state(card.state), note(card)] for card in run.cards)
    parts: list[RenderableType] = [_headline(run), table(["STAGE", "ROLE", "MODE", "STATE", "NOTE"], rows)]
    if run.registered_as:
        parts.append(_text(f"\nVersion {run.version} of {run.registered_as}, started by {run.submitted_by}."))
    if run.rerun:
        edited = ", ".join(each.stage for each in run.rerun.taken if each.edits)
        remark = f" Taken over although edited since: {edited}." if edited else ""
        parts.append(_text(f"\nA rerun of {run.rerun.of} from {run.rerun.from_stage}.{remark}"))
    if run.forecast:
        parts.append(_text(f"\n{run.forecast}"))
    commands = [card.next_command for card in run.cards if card.next_command]
    if run.stalled:
        parts.append(_text(f"\nStalled: {run.stalled.why}"))
        commands.insert(0, run.stalled.next_command)
    commands = list(dict.fromkeys(commands))
    if commands:
        parts.append(Text("\nNext:"))
    for command in commands[:10]:
        # A command is not wrapped, so that it can be copied.
        parts.append(_unwrapped(f"  {command}"))
    if any(card.waiting_for == "approval" for card in run.cards):
        parts.append(Text(_OTHER_ANSWERS, "dim"))
    return Group(*parts)


def kanban(run: RunView) -> RenderableType:
    columns = {
        title: [card for card in run.cards if card.state in states] for title, states in COLUMNS.items()
    }
    board = Table(box=box.ROUNDED, expand=True, border_style="dim")
    shown = {title: cards for title, cards in columns.items() if cards or title != "Stopped"}
    for title, cards in shown.items():
        board.add_column(f"{title} {len(cards)}", ratio=1)
    board.add_row(*map(_column, shown.values()))
    settled, total = progress(run)
    return Group(_headline(run), board, ProgressBar(total, settled))


def card_in_full(card: CardDetail) -> RenderableType:
    parts: list[RenderableType] = [_card_headline(card)]
    for title, value in _card_sections(card).items():
        parts += [Text(f"\n{title}", "bold"), _value(value)]
    if card.proposed_diff:
        parts += [Text("\nThe change", "bold"), *_diff_lines(card.proposed_diff)]
    for choice in card.choices:
        parts += _choice(choice)
    for diff in card.diffs:
        parts += [Text(), *_diff(diff)]
    if card.next_command:
        parts += [Text("\nNext", "bold"), _unwrapped(card.next_command)]
    return Group(*parts, Text("\nHistory", "bold"), _history(card))


def _value(value: Any) -> Text:
    return _text(value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False))


def _choice(choice: Choice) -> list[Text]:
    heading = Text.assemble((f"\nChoice {choice.number}", "bold"), "  ", _text(choice.card or "", "dim"))
    if choice.error:
        return [heading, _text(f"Cannot be chosen: {choice.error}", "red")]
    # The bar keeps a line that a model wrote from passing for the heading of another choice.
    lines = _value(choice.description).plain.splitlines() if choice.description is not None else []
    parts = [heading, *(Text(f"| {line}") for line in lines)]
    return parts + [part for diff in choice.diffs for part in _diff(diff)]


def _diff(diff: Diff) -> list[Text]:
    parts = [_text(diff.title, "bold"), *(_text(f"commit {commit}", "yellow") for commit in diff.commits)]
    parts += _diff_lines(diff.text or "No file differs.")
    if diff.is_cut:
        parts.append(Text("The rest is too long to show. `dispatch export` writes the checkout.", "red"))
    return parts


def _diff_lines(text: str) -> list[Text]:
    # A carriage return would become a line break, after which a file's text could pass for a line of the diff.
    lines = text.replace("\r", "^M").removesuffix("\n").split("\n")
    return [_unwrapped(line, _DIFF_COLOURS.get(line[:1], "")) for line in lines]


def _unwrapped(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ignore")


def _card_headline(card: CardDetail) -> Text:
    facts = [f"worker {card.worker}", f"queue {card.queue}", card.mode, f"attempt {card.attempt}"]
    if card.role:
        facts.insert(0, f"role {card.role}")
    return Text.assemble(
        _text(card.stage, "bold"), "  ", state(card.state), "  ", _text(", ".join(facts), "dim")
    )


def _card_sections(card: CardDetail) -> dict[str, Any]:
    """By title, those that have something to show. An output that is empty or zero is still a result."""
    sections = {
        "Why it waits" if card.state in UNFINISHED else "Note": card.why,
        "Made up by a mock": card.synthesized_from,
        "Sent back; the accepted try is": card.replaced_by,
        "Instruction": card.instruction,
        "Asks about": card.details_without_diff,
        "Subject": card.subject,
        "Item": card.item,
        "Parameters": card.parameters,
        "Inputs": None if card.details else card.inputs,
        "External id": card.external_id,
        "Error": card.error and f"{card.error.code}: {card.error.message}",
        "Stop": card.stop_report,
        "Summary": card.summary,
        **_output_sections(card),
        "Artifacts": "\n".join(card.artifacts),
        "Cost": card.cost_usd and format_usd(card.cost_usd),
    }
    return {
        title: value
        for title, value in sections.items()
        if value not in (None, "", {}, 0.0) or (title == "Output" and value is not None)
    }


def _output_sections(card: CardDetail) -> dict[str, Any]:
    """A dry run's output is there to be read, so each text of several lines stands by itself, without escapes."""
    if card.state != "planned" or not isinstance(card.output, dict):
        return {"Output": card.output}
    texts = {key: value for key, value in card.output.items() if isinstance(value, str) and "\n" in value}
    rest = {key: value for key, value in card.output.items() if key not in texts}
    return {"Output": rest} | {f"Output: {key}": text for key, text in texts.items()}


def _history(card: CardDetail) -> Table:
    rows = []
    for event in card.events[-20:]:
        detail = ", ".join(f"{name}: {value}" for name, value in event.detail.items() if value)
        rows.append([local_time(event.at), event.kind, event.attempt, detail])
    return table(["TIME", "EVENT", "ATTEMPT", "DETAIL"], rows)


def _headline(run: RunView) -> Text:
    settled, total = progress(run)
    spent = "nothing spent" if run.is_unspent_dry_run else f"cost {cost_text(run)}"
    return Text.assemble(
        (run.run_id, "bold"),
        "  ",
        _text(run.workflow_id),
        "  ",
        run_status(run),
        (f" with {counted(run.errors, 'error')}" if run.errors else "", "red"),
        f"  {settled:,}/{total:,} cards  {spent}",
    )


def _column(cards: list[CardView]) -> RenderableType:
    lines: list[RenderableType] = []
    for card in cards[:_CARDS_PER_COLUMN]:
        lines.append(
            Text.assemble(
                _text(card.stage, _COLOURS.get(card.state, "")), " ", _text(card.role or card.worker, "dim")
            )
        )
        if card.children and card.state in UNFINISHED:
            failed = f", {card.failed_children:,} failed" if card.failed_children else ""
            lines.append(
                Text.assemble((f"  {card.settled_children:,}/{card.children:,}", "dim"), (failed, "red"))
            )
        if card.next_command or (card.state in ("waiting", "failed") and not card.children):
            lines.append(_text(f"  {note(card)[:100]}", "dim"))
    if len(cards) > _CARDS_PER_COLUMN:
        lines.append(Text(f"and {len(cards) - _CARDS_PER_COLUMN} more", "dim"))
    return Group(*lines)


def _text(value: Any, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def _cell(value: Any) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, int):
        return Text(f"{value:,}")
    return _text("-" if value is None else value)
