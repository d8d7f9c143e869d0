def by_topic(task, output):
    return verdict(output.output, task["team"])


def by_rota(task, output):
    """Whoever was on call takes the ticket. Nothing in its text tells who that was."""
    return verdict(output.output, task["on_call"])


def verdict(chosen, right):
    if chosen == right:
        return {"score": 1, "feedback": "Right."}
    return {"score": 0, "feedback": f"This went to {chosen}, but belongs to {right}."}
