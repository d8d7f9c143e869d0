"""The format of a recorded result, which `export --fixtures` writes and mock mode replays."""

# The `environment_id` of the map that `export --fixtures` writes.
REPLAY_ENVIRONMENT = "replay"
FIXTURE_SCHEMA = "dispatch.fixture.v1"
# Of the folder beside a fixture that holds its card's artifacts.
ARTIFACTS_SUFFIX = ".artifacts"
# Stands for the id of whichever run replays the fixture.
RUN_ID_MARK = "{{dispatch:run_id}}"


def fixture_name(path: str) -> str:
    return f"{path}.json"


def fixture_names(path: str) -> list[str]:
    """Where a mock looks for the card's result: a recording, or evidence that a user wrote."""
    return [fixture_name(path), f"{path}.evidence.json"]


def card_path_of(name: str) -> str | None:
    """The reverse of `fixture_names`. None for a file among a recording's artifacts."""
    if f"{ARTIFACTS_SUFFIX}/" in name:
        return None
    return name.removesuffix(".json").removesuffix(".evidence")


def is_recorded(document: object) -> bool:
    """Whether `dispatch export --fixtures` wrote it. Any other fixture is evidence."""
    return isinstance(document, dict) and document.get("schema_version") == FIXTURE_SCHEMA
