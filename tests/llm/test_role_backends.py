"""A role's own `backends` lie over those of the runtime map."""

import json

import pytest

from dispatch.store.queries import run_queries
from tests.kernels.support import DATASET


def naming(adapter, model):
    return {
        "judge": {"judge": "rubric", "rubric": "Be fair.", "model": model},
        "kernel-search": {"data": DATASET, "llm": {"model": model}},
        "repair": {"models": {"intake": model}},
    }[adapter]


@pytest.mark.parametrize("adapter", ["judge", "kernel-search", "repair"])
def test_a_model_is_found_in_the_roles_backends_and_then_in_the_maps(board, adapter):
    def at(port):
        return {"base_url": f"http://127.0.0.1:{port}/v1", "key_required": False}

    roles = {
        name: {"adapter": adapter, "config": naming(adapter, f"{name}/tiny") | {"backends": {"own": at(3)}}}
        for name in ("shared", "own")
    }
    runtime_map = {"backends": {"shared": at(1), "own": at(2)}, "roles": roles}
    run = board.submit(
        {"stages": [{"id": name, "role": name} for name in roles]}, runtime_map, mode="dry-run"
    )
    with board._store.read() as connection:
        stored = {role.name: role.config for role in run_queries.roles_of(connection, run.id).values()}
    for name, port in (("shared", 1), ("own", 3)):
        assert at(port)["base_url"] in json.dumps(stored[name] | {"backends": None})
