"""A stand-in for a model, so that the example needs no key: it does exactly what its prompt says."""

import re

from workers.pipelines import RunOutput, Session


def route(task, adapter):
    prompt = Session(adapter).context() if adapter else ""
    words = re.findall(r"\w+", task["ticket"].lower())
    rules = re.findall(r'mentions "(\w+)", send it to (\w+)', prompt)
    word, team = next((rule for rule in rules if rule[0] in words), (None, "nobody"))
    thought = f'It mentions "{word}".' if word else "No rule fits."
    messages = [
        {"role": "system", "content": prompt},
        {"role": "user", "content": task["ticket"]},
        {"role": "assistant", "content": f"{thought} It goes to {team}."},
    ]
    return RunOutput(team, messages=messages, cost_usd=0)
