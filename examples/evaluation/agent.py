"""Routes a support ticket to a team. Keywords stand in for a model, so that this runs offline."""

import re

from workers.pipelines import RunOutput, Session

RULES = {"invoice": "billing", "password": "accounts", "parcel": "shipping"}


def run(task, adapter, params):
    rules = dict(RULES)
    if adapter is not None:
        with Session(adapter) as session:
            rules |= dict(re.findall(r"^- (\w+): (\w+)", session.context(), re.MULTILINE))
    ticket = task["question"].lower()
    team = next((team for word, team in rules.items() if word in ticket), params.get("otherwise", "unknown"))
    messages = [{"role": "user", "content": task["question"]}, {"role": "assistant", "content": team}]
    return RunOutput(team, messages=messages, cost_usd=0.0)
