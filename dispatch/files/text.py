"""Finds files, and reads their bytes and text."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import IO, NoReturn

from dispatch.model import bounds
from dispatch.model.errors import BadInput, Problem


def data_folder(name: str) -> Path:
    """A folder that ships with Dispatch: roles, profiles, runtime-maps or examples."""
    package = Path(__file__).parent.parent
    # A wheel holds them inside the package, a checkout beside it.
    return package / "data" / name if (package / "data").is_dir() else package.parent / name


def format_of(path: Path) -> str:
    """The suffix that names the file's format: ".csv" for rows.CSV and for rows.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path, limit: int = bounds.FILE_BYTES) -> bytes:
    # Unlike `join`, this never holds the content twice.
    content = io.BytesIO()
    content.writelines(read_chunks(path, limit))
    return content.getvalue()


def read_chunks(path: Path, limit: float = bounds.FILE_BYTES) -> Iterator[bytes]:
    """The content, a little at a time. A file that is too large is refused before any of it is read."""
    try:
        check_size(path, path.stat().st_size, limit)
        with path.open("rb") as file:
            size = 0
            for chunk in chunks_of(file):
                # A file may grow, and a pipe or a device has no size to check beforehand.
                size += len(chunk)
                check_size(path, size, limit)
                yield chunk
    except FileNotFoundError:
        refuse(path, missing_file(path))
    except OSError as error:
        refuse(path, f"cannot be read: {error.strerror}")


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(bounds.CHUNK_BYTES):
        yield chunk


def check_size(path: Path, size: int, limit: float = bounds.FILE_BYTES) -> None:
    if size > limit:
        refuse(path, f"is larger than the limit of {bounds.megabytes(limit)}")


def read_text(path: Path, limit: int = bounds.FILE_BYTES) -> str:
    """UTF-8 text, without its byte order mark and with Unix line ends. A .gz file is unpacked."""
    content = read_bytes(path, limit)
    if path.suffix.lower() == ".gz":
        content = _unpacked(content, path, limit)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        refuse(path, f"is not UTF-8 text (at byte {error.start}). Save it with the UTF-8 encoding.")
    if "\0" in text:
        refuse(path, "is not UTF-8 text (it has NUL bytes, as UTF-16 does). Save it with the UTF-8 encoding.")
    return text


def missing_file(path: Path) -> str:
    neighbours = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    if nearest := get_close_matches(path.name, neighbours, n=1, cutoff=0.5):
        return f'no such file. Did you mean "{nearest[0]}"?'
    return "no such file."


def likely_cause(text: str, first_line: int = 1) -> str:
    """A sentence to add to a syntax error, if the text shows signs of being copied from a chat or a web page."""
    if text.lstrip().startswith("```"):
        return ". Remove the ``` lines around it."
    if found := re.search(r"(?:^|[:,])[ ]*(?:(\u00a0)|[\u201c\u201d])", text, re.MULTILINE):
        line = text.count("\n", 0, found.end()) + first_line
        culprit = "no-break space" if found[1] else "curly quote"
        return f". Line {line} has a {culprit}."
    return ""


def refuse(source: Path | str, message: str, place: str = "") -> NoReturn:
    raise BadInput(Problem(message, str(source), place)) from None


def _unpacked(packed: bytes, path: Path, limit: int) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        refuse(path, f"is not a whole gzip file: {error}")
    if len(content) > limit:
        refuse(path, f"unpacks to more than the limit of {bounds.megabytes(limit)}")
    return content
