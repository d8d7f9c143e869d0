"""Whatever a candidate does ends as a verdict, and leaves nothing behind for the next."""

import socket
import subprocess

import numpy as np
import psutil
import pytest

from tests.kernels.support import features, need_sandbox, sample
from workers.kernels import CandidateBundle, KernelExecutor, KernelFailure, Limits, VerificationPolicy
from workers.kernels.sandbox import warm
from workers.kernels.sandbox.jail import host_command
from workers.kernels.verification.checks import verify

X = np.array([[1.0, 2.0], [3.0, 4.0]])
QUICK = VerificationPolicy(trials=1, contract_trials=1)
# The source rules do not hide the modules that numpy has imported.
OS = "np.lib._npyio_impl.os"


def assert_the_next_is_unaffected(executor):
    assert np.array_equal(executor.gram(features("return x"), X), X @ X.T)


@pytest.fixture(params=["bubblewrap", "process"])
def sandbox(request):
    return request.param == "bubblewrap" and bool(need_sandbox())


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("while True: pass", "stopped at the CPU limit of 1 s"),
        ("return np.ones(1 << 30)", "line 4: it needs more memory than the limit of 300 MB"),
        ("hoard = []\nwhile True: hoard.append(np.empty(1 << 20))", "more memory than the limit of 300 MB"),
        (
            "return [np.lib.stride_tricks.as_strided(x, (9,), (1 << 44,)).sum()]",
            "crashed: Segmentation fault",
        ),
        (f"{OS}._exit(3)", "exited with code 3"),
        ("raise SystemExit(0)", "line 4: SystemExit"),
        ("return feature_point(x, parameters)", "RecursionError"),
        ("return np.loadtxt(parameters['secret'])", "a candidate cannot use files"),
        ("return np.fromfile(parameters['secret'], sep=' ')", "a candidate cannot use files"),
        ("x.tofile(parameters['secret'])\nreturn x", "a candidate cannot use files"),
        ("np.save(parameters['secret'], x)\nreturn x", "a candidate cannot use files"),
        (f"{OS}.remove(parameters['secret'])\nreturn x", "a candidate cannot use os.remove"),
        (f"{OS}.fork()\nreturn x", "a candidate cannot use os.fork"),
        ("x[0] = 1\nreturn x", "read-only"),
        ("return x[0]", "a vector of one or more numbers"),
        ("return x[x > 0]", "numbers"),
    ],
)
def test_a_bad_candidate_gets_a_clear_verdict(sandbox, tmp_path, body, verdict):
    (secret := tmp_path / "secret.txt").write_text("42 43\n")
    executor = KernelExecutor(Limits(cpu_seconds=1, memory_mb=300, timeout_seconds=200), sandbox=sandbox)
    evidence = verify(features(body, secret=str(secret)), executor, QUICK)

    assert (evidence.tier, evidence.failure.name) == (None, "execution")
    assert verdict in evidence.failure.detail
    assert evidence.isolation.startswith("bubblewrap" if sandbox else "process")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("secret.txt", "42 43\n")]
    assert_the_next_is_unaffected(executor)


def test_one_that_waits_for_ever_is_stopped_by_the_clock(sandbox):
    with pytest.raises(KernelFailure, match=r"time limit of 0\.2 s") as failure:
        KernelExecutor(Limits(timeout_seconds=0.2), sandbox=sandbox).gram(
            features(f"{OS}.read({OS}.pipe()[0], 1)"), X
        )
    assert failure.value.out_of_time
    assert_the_next_is_unaffected(KernelExecutor(sandbox=sandbox))


def test_no_state_passes_from_one_matrix_to_the_next(executor):
    counting = sample("invalid_call_order")
    assert np.array_equal(executor.gram(counting, X), executor.gram(counting, X))
    assert executor.gram(features("return [np.typecodes.get('calls', 0)]"), X).max() == 0


def test_the_environment_is_empty_and_printing_is_harmless(sandbox):
    candidate = features(f"print('x' * 3_000_000)\nreturn [len({OS}.environ)]")
    assert KernelExecutor(sandbox=sandbox).gram(candidate, X).max() == 0


def test_each_point_gets_parameters_of_its_own_and_cannot_see_other_points(executor):
    candidate = features(
        "parameters['seen'].append(1)\nreturn [len(parameters['seen']), x.base is None]", seen=[]
    )
    assert executor.gram(candidate, X).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(
    ("contract", "source"),
    [
        (
            "feature_map",
            "def feature_point(x, parameters):\n    return [hash(object) % 9973 / 1e4, hash(len) % 9967 / 1e4]",
        ),
        (
            "closure",
            "def closure_tree(parameters):\n    return {'op': 'base', 'kind': 'rbf', 'variance': hash(object) % 999983 / 1e6}",
        ),
    ],
)
def test_the_repeat_in_a_separate_process_finds_what_forks_share(executor, contract, source):
    candidate = CandidateBundle(name="address", contract=contract, source=source)
    if np.array_equal(executor.gram(candidate, X), executor.gram(candidate, X, separately=True)):
        pytest.skip("this interpreter's addresses are not randomised")
    assert verify(candidate, executor, QUICK).failure.detail.endswith("fails determinism")


def test_output_is_limited(executor):
    with pytest.raises(KernelFailure, match="output limit of 68,108,864 bytes"):
        executor.gram(features("return np.zeros(4_500_000)"), X)
    padded = "def closure_tree(parameters):\n    return {'op': 'base', 'kind': 'rbf', 'pad': 'x' * 1_000_000}"
    with pytest.raises(KernelFailure, match="output limit of 1,000,000 bytes"):
        executor.gram(CandidateBundle(name="padded", contract="closure", source=padded), X)
    assert_the_next_is_unaffected(executor)


@pytest.mark.parametrize(
    "reply", [b"[]", b"{", b'{"tree": 0, "shapes": [[-1]]}', b'{"tree": 0, "shapes": []}']
)
def test_a_forged_reply_is_a_verdict(executor, reply):
    forging = features(f"{OS}.write(parameters['fd'], {len(reply).to_bytes(8) + reply!r})\n{OS}._exit(0)")
    verdicts = set()
    # The child's socket is among its first few descriptors.
    for descriptor in range(3, 8):
        with pytest.raises(KernelFailure) as failure:
            executor.gram(forging.with_parameters({"fd": descriptor}), X)
        verdicts.add(str(failure.value))
    assert verdicts & {"it sent something that is not a result", "it must give one vector for each point"}
    assert_the_next_is_unaffected(executor)


def test_the_sandbox_itself_hides_files_and_the_network(tmp_path):
    bubblewrap = need_sandbox()
    (secret := tmp_path / "secret.txt").touch()
    looking = features(f"return [{OS}.path.exists(parameters['path'])]", path=str(secret))
    assert [KernelExecutor(sandbox=sandbox).gram(looking, X).max() for sandbox in (False, True)] == [1, 0]

    # The same command line, but with a plain script in place of the host and its own refusals.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"""import os, socket
print(socket.socket().connect_ex({listener.getsockname()}) == 0, os.path.exists({__file__!r}), os.access("/", os.W_OK))"""
        outside, inside = (
            subprocess.run(
                [*command[: command.index("-c") + 1], script], capture_output=True, text=True
            ).stdout.split()
            for command in (host_command(None), host_command(bubblewrap))
        )
    assert (outside[:2], inside) == (["True", "True"], ["False", "False", "False"])


def test_a_host_that_was_killed_is_started_again():
    executor = KernelExecutor(sandbox=False)
    assert_the_next_is_unaffected(executor)
    process = warm.host(None, False)._process
    process.kill()
    process.wait()
    assert_the_next_is_unaffected(executor)


def test_closing_a_host_leaves_no_process(sandbox):
    host = warm.Host(KernelExecutor(sandbox=sandbox).isolation.bubblewrap)
    host.start()
    family = [own := psutil.Process(host._process.pid), *own.children(recursive=True)]
    host.close()
    assert len(family) >= 2
    assert psutil.wait_procs(family, 60)[1] == []


def test_a_bubblewrap_that_cannot_start_is_reported_with_its_reason(tmp_path, monkeypatch):
    (program := tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2\nexit 1\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    isolation = warm.best_isolation.__wrapped__()
    assert isolation.name == "process"
    assert "No permissions to create a namespace" in str(isolation)
