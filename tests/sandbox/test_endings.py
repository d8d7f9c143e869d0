"""Whatever ends a sandboxed card ends all that it started."""

import os
import signal

import psutil
import pytest

from tests.support.waiting import descendants_running, is_alive, until

STUBBORN = """
    import signal
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sleep", "601"], start_new_session=True)
    time.sleep(600)
"""


def whole_sandbox(below=None):
    """The ids of bubblewrap and of all that is in it, once the stubborn card has started."""
    [sleeper] = until(lambda: descendants_running("sleep", "601", of=below))
    outermost = [each for each in sleeper.parents() if each.name() == "bwrap"][-1]
    return [outermost.pid, *(each.pid for each in outermost.children(recursive=True))]


def test_a_cancel_lets_the_card_clean_up(cards, board):
    (shared := cards.project.folder / "shared").mkdir()
    code = f"""
        try:
            Path("{shared}/started").touch()
            time.sleep(600)
        finally:
            time.sleep(0.2)
            Path("{shared}/note").write_text("cleaned up")
    """
    run = board.submit(*cards.files(code, sandbox={"write": [str(shared)]}))
    until((shared / "started").exists)
    run.cancel()
    until((shared / "note").exists)


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_a_card_that_will_not_stop_is_killed(cards, board, ending):
    run = board.submit(*cards.files(STUBBORN, stage={"deadline_ms": 2000} if ending == "deadline" else {}))
    processes = whole_sandbox()
    if ending == "cancel":
        run.cancel()
    until(lambda: not any(map(is_alive, processes)))


@pytest.mark.parametrize("fault", ["frozen", "killed", "killed with its fork server"])
def test_nothing_outlives_the_lease_of_a_node_that_is(cards, served, fault):
    served.env["DISPATCH_LEASE_SECONDS"] = "3"
    node = served.node()
    served.board().submit(*cards.files(STUBBORN))
    processes = whole_sandbox(below=node.pid)
    fork_server = psutil.Process(processes[0]).parent()
    node.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    if fault == "killed with its fork server":
        os.kill(fork_server.pid, signal.SIGKILL)
        node.kill()
    until(lambda: not any(map(is_alive, processes)))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("os._exit(3)", "exited with code 3"),
        ("os.kill(os.getpid(), 11)", "signal 11"),
        ("held = b'x' * 400_000_000; time.sleep(600)", "more than its sandbox's 200 MB"),
        (
            "Path('/tmp/big').write_bytes(b'x' * 120_000_000); held = b'x' * 120_000_000; time.sleep(600)",
            "200 MB",
        ),
        ("os.fork(); os.fork(); held = b'x' * 90_000_000; time.sleep(600)", "200 MB"),
    ],
    ids=["exit", "signal", "memory", "memory and files", "memory of children"],
)
def test_a_crash_fails_only_its_card(cards, board, code, message):
    workflow, roles = cards.files(code, "result = 'fine'", sandbox={"memory_mb": 200})
    workflow["stages"][1]["depends_on"] = []
    run = board.submit(workflow, roles)
    crashed, other = run.wait(120).cards
    assert crashed.error.code == "RUNNER_CRASHED" and message in crashed.error.message
    assert other.output == "fine"


def test_a_call_that_outlasts_its_timeout_is_stopped(cards, board):
    code = "result = refusal(lambda: card.run_command(['sleep', '600'], timeout=1))"
    assert cards.results(board, code) == ["it was stopped after 1 s"]
