from dispatch.cli.following import _ProgressLines


def test_the_polls_of_outside_work_are_no_news(board, work, capsys):
    view = work.finish(board, {"id": "job", "code": "output = 1"}).poll()
    (card,) = view.cards
    lines = _ProgressLines()
    polls = [("waiting", "external"), ("ready", None), ("running", None)] * 2
    for card.state, card.waiting_for in [("running", None), *polls, ("completed", None)]:
        lines.show(view)
    said = [line.split()[1] for line in capsys.readouterr().err.splitlines()]
    assert said == ["running", "waiting", "completed"]
