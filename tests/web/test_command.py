import re
import signal
import socket
import subprocess

import httpx
import psutil

from tests.support.waiting import until
from tests.web.work import TOKEN, Submitter, roles_in, stage


def start_board(project, **env):
    server = project.start(
        "board", "--port", "0", env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    return server, server.stdout.readline().strip()


def test_the_board_is_on_loopback_with_a_new_token_and_ctrl_c_ends_its_streams(project):
    server, link = start_board(project)
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", link)
    listening = [
        each.laddr.ip for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]

    with httpx.Client(follow_redirects=True, timeout=60, trust_env=False) as client:
        assert "No runs yet" in client.get(link).text
        with client.stream("GET", link.partition("?")[0] + "api/stream") as stream:
            lines = stream.iter_lines()
            assert "event: changed" in lines
            server.send_signal(signal.SIGINT)
            assert list(lines) == ['data: {"revision": 0}', ""]

    assert server.communicate(timeout=60) == ("", "The board is up. Ctrl-C stops it; runs go on.\n")
    assert server.returncode == 0


def test_a_move_starts_the_local_fleet_without_handing_it_the_token(project):
    board = project.board()
    board.pause("default")
    run = Submitter(board, roles_in(project)).start(stage("task", "person"))
    project.kill_fleet()
    server, link = start_board(project, DISPATCH_BOARD_TOKEN=TOKEN, DISPATCH_MARK="from the board")
    assert link.endswith(f"?token={TOKEN}")

    resume = link.partition("?")[0] + "api/queues/default/resume"
    httpx.post(
        resume, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False
    ).raise_for_status()

    environment = until(lambda: psutil.Process(project.fleet_pids()[0]).environ())
    assert (environment["DISPATCH_MARK"], environment.get("DISPATCH_BOARD_TOKEN")) == ("from the board", None)
    until(lambda: run.summary().status == "waiting")
    server.terminate()
    server.communicate(timeout=60)


def test_a_taken_port_and_an_unusable_token_are_refused(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = project.run("board", "--port", taken.getsockname()[1], code=2)
    assert "Address already in use. Try another --port" in refused.stderr
    assert (
        "must fit in a header"
        in project.run("board", code=2, env={"DISPATCH_BOARD_TOKEN": "two words"}).stderr
    )
