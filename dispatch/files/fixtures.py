"""Finds a mock's fixtures. The check at submit and the mock itself must pick the same files."""

from pathlib import Path

from dispatch.model.fixtures import card_path_of, fixture_names


def fixture_in(folder: Path, card_path: str) -> Path | None:
    files = (folder / name for name in fixture_names(card_path))
    return next((file for file in files if file.is_file()), None)


def fixtures_below(folder: Path, parent_path: str) -> list[Path]:
    """Those of a card's children, at any depth."""
    names = (file.relative_to(folder).as_posix() for file in (folder / parent_path).rglob("*.json"))
    card_paths = {path for name in names if (path := card_path_of(name))}
    return [file for path in card_paths if (file := fixture_in(folder, path))]
