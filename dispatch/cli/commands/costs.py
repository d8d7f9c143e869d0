"""The command that says what was spent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from dispatch.cli.definition import command
from dispatch.cli.invocation import open_board
from dispatch.cli.options import (
    filter_options,
    limit_option,
)
from dispatch.cli.output import emit
from dispatch.model.times import Period
from dispatch.model.wording.money import format_usd
from dispatch.model.wording.plurals import counted

if TYPE_CHECKING:
    from rich.console import RenderableType

    from dispatch.model.views.costs import CostReport, Spend


@command()
@click.argument("run", required=False)
@filter_options
@limit_option(10, "Rows of each table; the rest are summed. --json has all.")
def costs(limit: int, **filters: Any) -> None:
    """Show spend by run, role and model.

    A period goes by when the money was spent.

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
        line += f". The cost of {counted(attempts, 'attempt')} is unknown"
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
