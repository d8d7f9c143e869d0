"""A user's folder, and the installed command run in it."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

from dispatch import Board
from dispatch.fleet.supervision.local import FleetState
from tests.support.waiting import is_alive, until

DISPATCH = str(Path(sys.executable).with_name("dispatch"))


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / ".dispatch"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("DISPATCH_")}
        self.env |= {"DISPATCH_HOME": str(self.home), "DISPATCH_GRACE_SECONDS": "0"}
        self._started = []
        self._boards = []

    def write(self, name, content):
        """Text is dedented; anything else is written as JSON."""
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(content) if isinstance(content, str) else json.dumps(content))
        return file

    def run(self, *arguments, code=0, env=None):
        """Run `dispatch ARGUMENTS`, and check its exit code unless `code` is None."""
        command = [DISPATCH, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env | (env or {}), capture_output=True, text=True, timeout=280
        )
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def start(self, *arguments, env=None, **options):
        """Start `dispatch ARGUMENTS` in the background. It is killed when the test ends."""
        with (self.folder.parent / f"{self.folder.name}-{len(self._started)}.log").open("w") as log:
            options = {"stdout": log, "stderr": log, "stdin": subprocess.DEVNULL} | options
            process = subprocess.Popen(
                [DISPATCH, *map(str, arguments)], cwd=self.folder, env=self.env | (env or {}), **options
            )
        self._started.append(process)
        return process

    def node(self, *arguments, **options):
        """Start `dispatch worker`, and wait until it has joined."""
        process = self.start("worker", *arguments, **options)
        board = self.board()
        until(lambda: process.poll() is not None or process.pid in [node.pid for node in board.nodes()])
        assert process.poll() is None, "the node did not start"
        return process

    def board(self):
        """The Python API on the same store: much quicker than the command for watching a run."""
        urls = {
            name: self.env.get(f"DISPATCH_{name.upper()}")
            for name in ("store_url", "broker_url", "lease_seconds")
        }
        self._boards.append(Board.open(home=self.home, **urls))
        return self._boards[-1]

    def fleet_pids(self):
        """The live supervisors and nodes of this project's local fleet."""
        state = self.home / "fleet" / "state.json"
        processes = FleetState.from_json(state.read_bytes()).processes if state.exists() else []
        return [each.pid for each in processes if each.find()]

    def kill_fleet(self):
        """kill -9 the local fleet. The next command that needs it starts another."""
        while pids := self.fleet_pids():
            for pid in pids:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(pid).kill()
            until(lambda: not any(map(is_alive, pids)))

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        self.kill_fleet()
        for board in self._boards:
            board.close()
