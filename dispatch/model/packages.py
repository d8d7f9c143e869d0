"""Where a user's Python file stands among packages. Runners import this: standard library only."""

from pathlib import Path


def top_package_of(file: Path) -> Path | None:
    """The outermost of the folders with an __init__.py that hold this file."""
    top = None
    for folder in file.parents:
        if not (folder.name.isidentifier() and (folder / "__init__.py").is_file()):
            break
        top = folder
    return top
