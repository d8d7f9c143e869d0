"""The command that says what was spent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from dispatch.cli.options import command, limit_option, open_board
from dispatch.cli.output import emit
from dispatch.model.times import Period
from dispatch.model.wording.money import format_usd

if TYPE_CHECKING:
    from rich.console import RenderableType

    from dispatch.model.views.costs import CostReport, Spend


@command()
@click.argument("run", required=False)
@click.option("--workflow", metavar="NAME", help="Only runs of this workflow.")
@click.option("--since", metavar="WHEN", help="Spent at or after this date, time or age.")
@click.option("--until", metavar="WHEN", help="Spent before this time or age, or by the end of this date.")
@limit_option(10, help="The rows of each table. The rest are summed in one more; --json has them all.")
def costs(limit: int, **filters: Any) -> None:
    """Show spend by run, role and model.

    It covers all runs in the store, or one RUN, by when the money was spent.

    WHEN is a date (2026-03-01, today, yesterday), a time (09:30, 2026-03-01T09:30) or an age (90min, 12h, 7d).
    Times are in this machine's time zone, unless they end in Z or an offset such as +02:00.

    \b
    Example:
      dispatch costs --since 7d
      dispatch costs last
    """
    report = open_board().costs(**filters)
    emit(report, lambda: _tables(report, limit))


def _tables(report: "CostReport", limit: int) -> "RenderableType":
    from rich.console import Group

    if not report.runs:
        return f"Nothing was spent {Period(report.since, report.until)}".rstrip() + "."
    runs = [f"{each.run_id}  {each.workflow_id}" for each in report.runs]
    roles = [each.role or "(not recorded)" for each in report.roles]
    models = [each.model or "(no model named)" for each in report.models]
    return Group(
        _headline(report),
        "",
        _table("RUN", runs, report.runs, limit),
        "",
        _table("ROLE", roles, report.roles, limit),
        "",
        _table("MODEL", models, report.models, limit),
    )


def _headline(report: "CostReport") -> str:
    line = f"Spent {Period(report.since, report.until)}".rstrip() + f": {format_usd(report.cost_usd)}"
    if report.estimated_usd:
        line += f", of which {format_usd(report.estimated_usd)} is estimated"
    if attempts := report.unknown_cost_attempts:
        line += f". The cost of {attempts:,} attempt{'' if attempts == 1 else 's'} is unknown"
    return line + "."


def _table(heading: str, names: Sequence[str], spends: Sequence["Spend"], limit: int) -> "RenderableType":
    from dispatch.cli import renderables

    rows = [[name, *_cells([spend])] for name, spend in zip(names[:limit], spends, strict=False)]
    if rest := spends[limit:]:
        rows.append([f"and {len(rest):,} more", *_cells(rest)])
    return renderables.table([heading, "COST", "OF WHICH ESTIMATED", "ATTEMPTS OF UNKNOWN COST"], rows)


def _cells(spends: Sequence["Spend"]) -> list[str | None]:
    known = [spend.cost_usd for spend in spends if spend.cost_usd is not None]
    estimated = sum(spend.estimated_usd for spend in spends)
    unknown = sum(spend.unknown_cost_attempts for spend in spends)
    return [
        format_usd(sum(known) if known else None),
        format_usd(estimated) if estimated else None,
        f"{unknown:,}" if unknown else None,
    ]
