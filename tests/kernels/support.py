import json
import shutil
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from dispatch.cli import cli
from dispatch.files import data_folder
from tests.support.servers import require
from workers.kernels import CandidateBundle, KernelExecutor
from workers.kernels.candidates.files import read_candidate

SAMPLES = Path(__file__).with_name("samples")
EXAMPLES = data_folder("examples")
DATASET = str(SAMPLES / "dataset.json")
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


def sample(name):
    return read_candidate(SAMPLES / "candidates" / f"{name}.json")


def features(body, name="own", **parameters):
    """A feature map with this body."""
    indented = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    source = f"import numpy as np\n\ndef feature_point(x, parameters):\n{indented}\n"
    return CandidateBundle(name=name, contract="feature_map", source=source, parameters=parameters)


def leaf(kind, **fields):
    return {"op": "base", "kind": kind, **fields}


def tree(node):
    return CandidateBundle.from_tree("tree", node)


def written(folder, name, text):
    (file := folder / name).write_bytes(text.encode())
    return file


def near(expected, tolerance=1e-6):
    return expected if expected is None else pytest.approx(expected, rel=tolerance, abs=tolerance)


def need_sandbox():
    require(shutil.which("bwrap"), "bubblewrap")
    if not (isolation := KernelExecutor().isolation).bubblewrap:
        # A container may forbid namespaces, and no installation changes that.
        pytest.skip(isolation.why_not)
    return isolation.bubblewrap


def one_stage(board, adapter, config, stage=None, **options):
    """Submit a stage "s" of the role "r", and wait for it."""
    workflow = {"stages": [{"id": "s", "role": "r", **(stage or {})}]}
    run = board.submit(workflow, {"roles": {"r": {"adapter": adapter, "config": config}}}, **options)
    run.wait(240)
    return run


def in_this_process(*arguments, code=0):
    """A `dispatch kernels` command that needs no fleet. A process of its own would spend a second on imports."""
    done = CliRunner().invoke(cli, ["kernels", *arguments], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done
