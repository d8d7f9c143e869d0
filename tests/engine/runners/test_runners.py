"""Users' code in runners: how it is imported, and what one run can leave for another."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dispatch.fleet.environments import Environment
from dispatch.fleet.roles.blob_cache import BlobCache
from dispatch.model.contract.role import Role
from dispatch.runner import process_tree
from dispatch.runner.pool import RunnerPool, RunnerSpec
from tests.support.waiting import is_alive, until


def answer(board, function):
    role = {"adapter": "function", "config": {"function": function}}
    (card,) = board.submit({"stages": [{"id": "s", "role": "r"}]}, {"roles": {"r": role}}).wait(60).cards
    return card.error or card.output


@pytest.mark.parametrize("has_init", [True, False])
@pytest.mark.parametrize(
    "line", ["from .prices import PRICE", "from shop.prices import PRICE", "from prices import PRICE"]
)
def test_a_file_can_import_its_own_package(project, board, line, has_init):
    if has_init:
        project.write("shop/__init__.py", "")
    project.write("shop/prices.py", "PRICE = 21")
    project.write("shop/steps.py", f"{line}\ndef step(card): return PRICE")
    assert answer(board, "shop/steps.py:step") == 21


def test_a_file_deep_in_a_package_gets_the_snapshots_copy_of_it(project, board, monkeypatch):
    for name in (
        "shop/__init__.py",
        "shop/jobs/__init__.py",
        "shop/types.py",
        "../installed/shop/__init__.py",
    ):
        project.write(name, "")
    monkeypatch.setenv("PYTHONPATH", str(project.folder.parent / "installed"))
    project.write("shop/prices.py", "PRICE = 21")
    project.write("shop/jobs/logging.py", "import logging\nLEVEL = logging.INFO")
    project.write(
        "shop/jobs/steps.py",
        "from ..prices import PRICE\nfrom shop.jobs.logging import LEVEL\ndef step(card): return [PRICE, LEVEL]",
    )
    assert answer(board, "shop/jobs/steps.py:step") == [21, 20]


@pytest.mark.parametrize("inits", [[], ["src/shop/__init__.py"]])
@pytest.mark.parametrize("line", ["from ..prices import PRICE", "from shop.prices import PRICE"])
def test_a_folder_without_an_init_file_is_part_of_the_package_that_its_code_imports(
    project, board, inits, line
):
    for name in inits:
        project.write(name, "")
    project.write("src/shop/prices.py", "PRICE = 21")
    project.write("src/shop/jobs/steps.py", f"{line}\ndef step(card): return PRICE")
    assert answer(board, "src/shop/jobs/steps.py:step") == 21


def test_a_packages_module_can_import_the_library_that_it_is_named_after(project, board):
    project.write("formats/__init__.py", "")
    project.write("formats/yaml.py", "def step(card):\n    import yaml\n    return yaml.safe_load('a: 1')")
    assert answer(board, "formats/yaml.py:step") == {"a": 1}


def test_a_text_field_of_a_users_own_worker_gets_a_number_as_it_was_typed(project, board):
    project.write(
        "own.py",
        """
        from dispatch import Completed, Config, Worker

        class Settings(Config):
            version: str

        class Own(Worker[Settings]):
            config_type = Settings

            def submit(self, card):
                return Completed("", self.config.version)
        """,
    )
    roles = project.write("map.yaml", "roles: {r: {module: 'own.py:Own', config: {version: 3.10}}}")
    assert board.submit({"stages": [{"id": "s", "role": "r"}]}, roles).wait(60).cards[0].output == "3.10"


@pytest.mark.parametrize("name", ["token", "queue", "psutil", "email", "workers"])
def test_a_module_with_a_taken_name_is_the_users_and_libraries_keep_theirs(project, board, name):
    project.write(f"{name}.py", "WHOSE = 'mine'\ndef step(card): return WHOSE")
    project.write(
        "steps.py",
        f"""
        import {name}
        from {name} import WHOSE
        import http.client, logging.handlers, tokenize

        async def step(card):
            return [{name}.WHOSE, WHOSE, logging.handlers.queue.Queue().empty()]
        """,
    )
    assert answer(board, "steps.py:step") == ["mine", "mine", True]
    assert answer(board, f"{name}.py:step") == answer(board, f"{name}:step") == "mine"


def test_async_cards_share_a_loop_so_a_module_level_client_keeps_working(project, board):
    project.write(
        "steps.py",
        """
        import asyncio
        loops, left = [], []

        async def step(card):
            loops.append(asyncio.get_running_loop())
            await asyncio.to_thread(print)
            was_left_running = any(not task.done() for task in left)
            left.append(asyncio.create_task(asyncio.sleep(600)))
            return [len(loops), len(set(loops)), was_left_running]
        """,
    )
    role = {"adapter": "function", "limits": {"concurrency": 1}, "config": {"function": "steps.py:step"}}
    run = board.submit({"stages": [{"id": "s", "role": "r", "for_each": [1, 2, 3]}]}, {"roles": {"r": role}})
    run.wait(60)
    assert run.output("s") == [[1, 1, False], [2, 1, False], [3, 1, False]]


def test_nothing_that_one_run_changes_reaches_another(board, work):
    code = """
output = ["LEFT" in os.environ, "left" in sys.modules, Path("left.txt").exists(), "ruined" in Path("steps.py").read_text()]
os.environ["LEFT"] = "1"
sys.modules["left"] = sys
Path("left.txt").touch()
Path("steps.py").write_text("raise SystemExit('ruined')")
"""
    assert [work.finish(board, {"code": code}).output("s0") for _ in range(2)] == [[False] * 4] * 2


def test_past_a_nodes_disk_limit_an_idle_copy_of_a_snapshot_goes_until_its_next_card(
    project, board, work, monkeypatch
):
    monkeypatch.setattr("dispatch.fleet.roles.role_cache._DISK_BYTES", 0)
    data = project.write("../data/value", "mounted").parent.resolve()
    read = "output = [os.getcwd(), Path('data/value').read_text()]"
    run = work.submit(
        board,
        {"code": read},
        {"role": "other", "code": "wait_for(card, 'release'); output = Path('steps.py').exists()"},
        {"code": read, "depends_on": ["s1"]},
        evaluate={"mounts": {"data": str(data)}},
        other={"adapter": "function", "config": {"function": "steps.py:evaluate"}},
    )
    until(lambda: run.card("s0").state == "completed")
    until(lambda: not Path(run.output("s0")[0]).exists())
    work.release()
    run.wait(60)
    assert (run.output("s1"), run.output("s2")) == (True, [run.output("s0")[0], "mounted"])


def test_a_node_forgets_a_finished_run_and_keeps_one_that_has_work_left(any_board, work, monkeypatch):
    where = {"code": "output = [os.getcwd(), os.getpid()]"}
    unfinished = work.submit(any_board, where, {"role": "held", "depends_on": ["s0"]})
    work.started()
    folder, pid = work.finish(any_board, where).output("s0")
    monkeypatch.setattr("dispatch.fleet.roles.role_cache._RUN_IDLE_SECONDS", 0)
    any_board._waker._node._clean_up()
    until(lambda: not Path(folder).exists() and not is_alive(pid))
    kept_folder, kept_pid = unfinished.output("s0")
    assert Path(kept_folder).exists()
    assert is_alive(kept_pid)
    work.release()


def test_many_small_runs_leave_runners_only_for_the_latest(project, monkeypatch):
    monkeypatch.setattr("dispatch.runner.pool._MOST_IDLE_SPECS", 2)
    code = "import os\ndef pid(*_): return os.getpid()"
    files = {name: project.write(f"{name}/own.py", code) for name in "abc"}
    with RunnerPool(dict(os.environ)) as pool:

        def pid_for(name):
            port = pool.port_without_card(RunnerSpec(files[name].parent))
            return port("run", f"{files[name]}:pid", None, None)

        pids = {name: pid_for(name) for name in "abac"}
        until(lambda: not is_alive(pids["b"]))
        monkeypatch.setattr("dispatch.runner.pool._EXCESS_IDLE_SECONDS", 60)
        pool.trim(keep=1)
        assert [pid_for(name) for name in "ac"] == [pids["a"], pids["c"]]
        monkeypatch.setattr("dispatch.runner.pool._EXCESS_IDLE_SECONDS", 0)
        pool.trim(keep=1)
        until(lambda: not is_alive(pids["a"]))
        assert pid_for("c") == pids["c"]
        monkeypatch.setattr("dispatch.runner.pool._EXCESS_IDLE_SECONDS", 60)
        pool.trim(keep=0)
        until(lambda: not is_alive(pids["c"]))


@pytest.mark.parametrize("is_listed", sorted({False, process_tree.KERNEL_LISTS_CHILDREN}))
def test_a_child_that_a_thread_started_is_found(monkeypatch, is_listed):
    monkeypatch.setattr(process_tree, "KERNEL_LISTS_CHILDREN", is_listed)
    with (
        ThreadPoolExecutor(1) as thread,
        thread.submit(subprocess.Popen, ["cat"], stdin=subprocess.PIPE).result() as child,
    ):
        assert child.pid in process_tree.children_finder()(os.getpid())
    assert process_tree.children_finder()(child.pid) == []


def test_a_node_keeps_only_the_small_blobs_that_it_used_last(monkeypatch):
    monkeypatch.setattr("dispatch.fleet.roles.blob_cache._LARGEST_BLOB_BYTES", 1)
    monkeypatch.setattr("dispatch.fleet.roles.blob_cache._TOTAL_BYTES", 22)
    monkeypatch.setattr("dispatch.fleet.roles.blob_cache._BYTES_PER_ENTRY", 10)
    reads = []
    cache = BlobCache(lambda reference: reads.append(reference) or [letter.encode() for letter in reference])
    for reference in ["a", "b", "big", "a", "c", "big", "a", "b"]:
        assert b"".join(cache.get(reference)) == reference.encode()
    assert reads == ["a", "b", "big", "c", "big", "b"]


def test_a_run_gets_the_secrets_that_its_own_roles_declare():
    environment = Environment({"ACCESS": "correct-horse-9"}, [], {}, {}, [], "", "")

    def scrubber(secrets):
        return environment.scrubber([Role(name="r", worker="w", queue="q", mode="live", secrets=secrets)])

    assert scrubber([]).text("correct-horse-9") == "correct-horse-9"
    assert scrubber(["ACCESS"]).text("correct-horse-9") == "[REDACTED]"
    assert not scrubber(["ACCESS"]).replaced


@pytest.mark.parametrize("damage", ["sys.stdout = open(os.devnull, 'w')", "sys.stdout.close()"])
def test_a_card_meets_neither_the_last_ones_timer_nor_its_stdout(board, work, damage):
    run = work.finish(
        board,
        {"code": f"{damage}; signal.alarm(600); output = os.getpid()"},
        {"code": "print('heard'); output = [os.getpid(), signal.alarm(0)]", "depends_on": ["s0"]},
    )
    assert (run.output("s1"), run.logs("s1")[0].text) == ([run.output("s0"), 0], "heard\n")


def test_a_card_that_fills_its_memory_limit_with_small_objects_fails(project, board):
    project.write(
        "steps.py",
        """
        import psutil, resource
        numbers = []

        def step(card):
            numbers.extend([None] * 8_000_000)
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 60_000_000,) * 2)
            for number in range(len(numbers)):
                numbers[number] = number
        """,
    )
    assert "MemoryError" in answer(board, "steps.py:step").message


def test_runners_work_under_a_default_socket_timeout(board, work):
    socket.setdefaulttimeout(60)
    try:
        run = work.submit(board, {"code": "time.sleep(0.05); card.checkpoint(1)"})
        assert run.wait(60).status == "completed"
    finally:
        socket.setdefaulttimeout(None)
