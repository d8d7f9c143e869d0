"""Cards that write and read big files."""

import hashlib
import os


def write_random(file, megabytes):
    """Returns the content's hash."""
    with file.open("wb") as written:
        for _ in range(megabytes):
            written.write(os.urandom(1024 * 1024))
    return _hash_of(file)


def attach(card):
    file = card.workdir / "big"
    sha256 = write_random(file, card.params["megabytes"])
    card.attach("big", file.read_bytes() if card.params["how"] == "bytes" else file)
    return sha256


def read(card):
    file = card.folder("data") / "big" if card.folders else card.fetch(card.inputs["file"])
    assert _hash_of(file) == card.inputs["sha256"]


def _hash_of(file):
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
