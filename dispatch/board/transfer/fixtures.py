"""`export --fixtures`: a run's results as fixtures, and the mock map that replays them."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from dispatch.model.contract.card import Card, input_hash
from dispatch.model.contract.checkout import is_checkout
from dispatch.model.contract.role import Role
from dispatch.model.fixtures import (
    ARTIFACTS_SUFFIX,
    FIXTURE_SCHEMA,
    REPLAY_ENVIRONMENT,
    RUN_ID_MARK,
    fixture_name,
)
from dispatch.outputs import output_folder
from dispatch.snapshots import folders
from dispatch.snapshots.fixture_layouts import Layout, layout_of
from dispatch.snapshots.references import write_recorded_checkout
from dispatch.store.blobs import stream_blob
from dispatch.store.dataflow import gathering, inputs
from dispatch.store.queries import card_queries, run_queries
from dispatch.store.rows import AnyRow
from dispatch.store.sql.database import Connection
from dispatch.store.store import Store

_MOCK_KEYS = ("mock_evidence_dir", "mock_evidence_file", "complete_when_file")


class _Fixture(TypedDict):
    schema_version: str
    input_hash: str
    summary: str
    output: Any
    # By name, the artifact's path from the fixture's folder.
    artifacts: dict[str, str]
    layouts: NotRequired[dict[str, Layout]]
    # The reference of each artifact that is a git folder. Its path holds blobs, and not the working files.
    checkouts: NotRequired[dict[str, str]]
    synthesized: NotRequired[bool]
    # Only the fixture of a failed card has these.
    error: NotRequired[dict[str, str]]
    is_result: NotRequired[bool]


def export_fixtures(store: Store, run_id: str, folder: Path) -> Path:
    """Returns the file of the runtime map."""
    with output_folder(folder):
        (folder / "cards").mkdir()
        with store.read() as connection:
            roles = run_queries.roles_of(connection, run_id)
            after = 0
            while rows := card_queries.card_page(connection, run_id, after=after, limit=100, whole=True):
                after = rows[-1].id
                for row in rows:
                    has_result = row.state in ("completed", "failed") and row.kept_as != "outdated"
                    if has_result and not roles[row.role].traits.coordinates:
                        _write_fixture(store, connection, row, folder / "cards" / fixture_name(row.path))
        runtime_map = {
            "schema_version": "sdtk.agent-runtime-map.v1",
            "environment_id": REPLAY_ENVIRONMENT,
            "roles": {key: _mock_role(role, folder) for key, role in roles.items() if key == role.name},
        }
        file = folder / "runtime-map.json"
        file.write_text(json.dumps(runtime_map, indent=2) + "\n")
        return file


def _write_fixture(store: Store, connection: Connection, row: AnyRow, file: Path) -> None:
    fields = inputs.card_fields(connection, row.run_id, row.spec, strict=False)
    card = Card(run_id=row.run_id, path=row.path, **fields)
    result = row.result or {}
    artifacts = {name: f"{file.stem}{ARTIFACTS_SUFFIX}/{name}" for name in result.get("artifacts", {})}
    get = partial(stream_blob, store)
    layouts = {}
    checkouts = {}
    for name, relative in artifacts.items():
        reference = result["artifacts"][name]
        if is_checkout(reference):
            checkouts[name] = reference
            write_recorded_checkout(reference, get, file.parent / relative)
            continue
        folders.unpack(reference, get, file.parent / relative)
        if layout := layout_of(reference, get):
            layouts[name] = layout
    fixture: _Fixture = {
        "schema_version": FIXTURE_SCHEMA,
        "input_hash": input_hash(card),
        "summary": result.get("summary", ""),
        "output": gathering.output_of(connection, row),
        "artifacts": artifacts,
    }
    if layouts:
        fixture["layouts"] = layouts
    if checkouts:
        fixture["checkouts"] = checkouts
    # The mark is kept, so that a replay cannot pass a made-up result on to live work.
    if result.get("source") == "synthesized":
        fixture["synthesized"] = True
    if row.state == "failed":
        fixture["error"] = row.error
        fixture["is_result"] = row.kept_as == "result"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(fixture, indent=2).replace(row.run_id, RUN_ID_MARK) + "\n")


def _mock_role(role: Role, folder: Path) -> dict[str, Any]:
    def relative(value: Any) -> Any:
        """Fixtures get committed, so they name the project's files from where they lie."""
        if isinstance(value, dict):
            return {key: relative(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [relative(inner) for inner in value]
        is_shipped = (
            role.snapshot and isinstance(value, str) and Path(value).is_relative_to(role.snapshot.root)
        )
        return os.path.relpath(value, folder) if is_shipped else value

    config = {key: relative(value) for key, value in role.config.items() if key not in _MOCK_KEYS}
    worker = {"module": relative(role.module)} if role.module else {"adapter": role.worker}
    fixtures = {} if role.traits.coordinates else {"mock_evidence_dir": "cards"}
    return worker | {"mode": "mock", "queue": role.queue, "config": config | fixtures}
