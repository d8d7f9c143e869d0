"""A store that tests drive by hand, as nodes would."""

import itertools

from sqlalchemy import select

from dispatch import Completed
from dispatch.fleet.node_store import Capacity, NodeStore
from dispatch.model.contract.role import Role
from dispatch.model.views.fleet import NodeView
from dispatch.model.workflow.plan import Origin, Plan, Stage
from dispatch.store.moves import creation, leases
from dispatch.store.moves.endings import Ending
from dispatch.store.queries import run_queries
from dispatch.store.sql.database import Database
from dispatch.store.store import Store
from dispatch.store.tables import cards


def stages(*keys, after=(), role="work", priority=0):
    return [Stage(id=key, role=role, depends_on=list(after), priority=priority, spec={}) for key in keys]


class HandDriven:
    def __init__(self, url, **options):
        self.store = Store(Database(url, **options))
        self._numbers = itertools.count()

    def submit(self, graph, budget_usd=None, **role):
        run_id = f"run_{next(self._numbers)}"
        settings = {"worker": "test", "queue": "default", "mode": "live"} | role
        roles = {name: Role(name=name, **settings) for name in {"other", *(stage.role for stage in graph)}}
        origin = Origin(workflow_file=None, map_files=None, mode=None)
        plan = Plan(workflow_id="", goal="", roles=roles, stages=graph, origin=origin)
        with self.store.write(run_id) as transaction:
            return creation.create_run(transaction, run_id, plan, None, budget_usd)

    def node(self, can_run=lambda group: True, queues=(), unfit=(), lease_seconds=600):
        view = NodeView(
            id=f"node-{next(self._numbers)}",
            host="",
            pid=0,
            queues=list(queues),
            excluded=[],
            slots=1,
            busy=0,
            draining=False,
            started_at=0,
            unfit=dict.fromkeys(unfit, "unfit"),
        )
        return NodeStore(self.store, view, lease_seconds, can_run, lambda group: 1)

    def spawn(self, lease, children):
        with self.store.write(lease.run_id) as transaction:
            creation.spawn(transaction, leases.running_card(transaction, lease), children)

    def summary(self, run_id):
        with self.store.read() as connection:
            return run_queries.run_summary(connection, run_id)

    def states(self, run_id):
        with self.store.read() as connection:
            return dict(
                connection.execute(select(cards.c.path, cards.c.state).where(cards.c.run_id == run_id)).all()
            )


def completed(*calls, **outcome):
    return [Ending(lease, Completed(**outcome)) for lease in calls]


def commit(node, ended=(), slots=0, polls=0):
    """Returns the leases that it claimed."""
    claimed = node.commit(ended, Capacity(slots, slots, polls, 0)).claims
    return [*claimed.cards, *(lease for call in claimed.polls for lease in call)]
