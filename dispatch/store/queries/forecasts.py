"""What the cards that a dry run planned would cost live, by their roles' `cost_per_card_usd` or workers' estimates."""

from collections import Counter
from typing import TYPE_CHECKING

from sqlalchemy import Connection, func, select

from dispatch.model.contract.outcomes import ESTIMATES
from dispatch.model.names import role_name
from dispatch.model.states import SUCCEEDED
from dispatch.model.views.runs import Forecast, RunSummary
from dispatch.model.wording.money import format_usd, known_usd
from dispatch.model.wording.plurals import counted
from dispatch.store.queries import run_queries
from dispatch.store.rows import AnyRow
from dispatch.store.tables import cards, lines, records

if TYPE_CHECKING:
    from dispatch.model.contract.role import Role


def of_run(connection: Connection, run: RunSummary) -> Forecast | None:
    """None unless the run has planned cards and has come to rest."""
    if run.status == "running" or "planned" not in run.counts:
        return None
    return _Forecaster(connection, run).forecast()


class _Forecaster:
    def __init__(self, connection: Connection, run: RunSummary) -> None:
        self._connection = connection
        self._run = run
        self._roles = run_queries.roles_of(connection, run.run_id)
        self._planned = (
            cards.c.run_id == run.run_id,
            cards.c.state == "planned",
            lines.c.id == cards.c.line_id,
        )
        # By the key of their role.
        self._cards: Counter[str] = Counter()
        self._not_counted: list[str] = []

    def forecast(self) -> Forecast:
        self._count_cards()
        usd, priced_cards = self._take_estimated_cards()
        for key, number in sorted((+self._cards).items()):
            role = self._roles[key]
            if not _pays(role):
                continue
            if role.cost_per_card_usd is None:
                self._not_counted.append(
                    f'{counted(number, "card")} of the role "{role.name}", which has no cost_per_card_usd'
                )
            else:
                usd += number * role.cost_per_card_usd
                priced_cards += number
        if unplanned := sum(number for state, number in self._run.counts.items() if state not in SUCCEEDED):
            self._not_counted.append(f"{counted(unplanned, 'card')} that the run did not get to plan")
        return Forecast(
            usd=known_usd(usd, has_unknown=bool(self._not_counted)),
            priced_cards=priced_cards,
            not_counted=list(dict.fromkeys(self._not_counted)),
        )

    def _take_estimated_cards(self) -> tuple[float, int]:
        """The cost and the number of the cards that their workers estimated, which then need no role's price."""
        usd = 0.0
        estimated: Counter[str] = Counter()
        left_out: dict[str, None] = {}
        query = select(records.c.value).where(
            records.c.scope == self._run.run_id, records.c.namespace == ESTIMATES
        )
        for estimate in self._connection.scalars(query, execution_options={"yield_per": 1000}):
            usd += estimate["usd"]
            estimated[estimate["role"]] += 1
            for phrase in estimate["leaves_out"]:
                left_out[f'for the role "{estimate["role"]}", {phrase}'] = None
        self._cards.subtract(estimated)
        self._not_counted += left_out
        return usd, estimated.total()

    def _count_cards(self) -> None:
        # A parent's cost is its children's.
        leaves = select(lines.c.role, func.count()).where(*self._planned, cards.c.children == 0)
        for key, number in self._connection.execute(leaves.group_by(lines.c.role)):
            self._cards[key] += number
        coordinators = [
            key for key, role in self._roles.items() if role.traits.coordinates and role.worker != "group"
        ]
        parents = select(*cards.c["id", "path", "children", "spec"], lines.c.role).where(
            *self._planned, lines.c.role.in_(coordinators)
        )
        for parent in self._connection.execute(parents.order_by(cards.c.id)).all():
            self._count_below(parent)

    def _count_below(self, parent: AnyRow) -> None:
        """Correct for the children that a live run would have, and a dry run has not."""
        role = self._roles[parent.role]
        served = role_name(parent.role) or ""
        # Within a fan-out, one line stands for all items.
        name = parent.spec.get("name", parent.path)
        if revise := parent.spec.get("stage", {}).get("revise"):
            if role.worker == "revise":
                # The first try is always checked.
                self._cards[served] += 1
            revised = revise["stage"].rpartition("/")[2]
            self._not_counted.append(f'the tries of "{revised}" that "{name}" may ask for')
        elif role.worker == "for-each" and not served and self._has_unknown_items(parent):
            self._not_counted.append(
                f'all but one of the items of "{name}", which an earlier stage will list'
            )
        elif role.worker == "for-each" and self._has_unknown_items(parent):
            self._cards[served] -= 1
            if _pays(self._roles[served]):
                price = self._roles[served].cost_per_card_usd
                each = "" if price is None else f", at {format_usd(price)} each"
                self._not_counted.append(f'the items of "{name}", which an earlier stage will list{each}')
        elif not role.traits.spawns_in_dry_run and role.worker not in ("gate", "report"):
            self._not_counted.append(f'the cards of "{name}", which it chooses only as it runs')

    def _has_unknown_items(self, parent: AnyRow) -> bool:
        """Then one card stands for all of them."""
        if parent.children != 1:
            return False
        child = select(cards.c.spec).where(cards.c.run_id == self._run.run_id, cards.c.parent_id == parent.id)
        return "item_unknown" in self._connection.execute(child).scalar_one().get("stage", {})


def _pays(role: "Role") -> bool:
    return role.traits.paid and not role.traits.coordinates
