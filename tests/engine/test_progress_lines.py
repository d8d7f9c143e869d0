from dispatch.cli.following import _ProgressLines, _warn_of_retries
from dispatch.model.views.cards import Error

POLLS = [("waiting", "external"), ("ready", None), ("running", None)] * 2


def states_said(capsys):
    return [line.split()[1] for line in capsys.readouterr().err.splitlines()]


def test_the_polls_of_outside_work_are_no_news_but_a_new_attempt_or_a_lost_node_is(board, work, capsys):
    view = work.finish(board, {"id": "job", "code": "output = 1"}).poll()
    (card,) = view.cards
    lines = _ProgressLines()
    for card.state, card.waiting_for in [("running", None), *POLLS]:
        lines.show(view)
    assert states_said(capsys) == ["running", "waiting"]

    card.state, card.next_command = "ready", "dispatch worker"
    lines.show(view)
    card.state, card.next_command, card.attempt = "running", None, 2
    lines.show(view)
    assert states_said(capsys) == ["ready", "running"]

    for card.state, card.waiting_for in [*POLLS, ("completed", None)]:
        lines.show(view)
    assert states_said(capsys) == ["waiting", "completed"]


def test_the_warning_of_a_retry_keeps_the_start_of_a_cause_without_spaces(board, work, capsys):
    view = work.finish(board, {"id": "job", "code": "output = 1"}).poll()
    view.cards[0].child_error = Error(code="DOWN", message="overloaded," * 100)
    _warn_of_retries(view, set())
    assert "tried again: overloaded,overloaded," in capsys.readouterr().err
