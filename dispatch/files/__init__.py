"""Reads the files that users write. Every failure is a BadInput that names the file and the cause."""

from dispatch.files.documents import (
    DOCUMENT_FORMATS as DOCUMENT_FORMATS,
    parse_json as parse_json,
    parse_yaml,
    read_document,
    read_toml,
)
from dispatch.files.kinds import wrong_kind as wrong_kind
from dispatch.files.limits import checked as checked
from dispatch.files.rows import ROW_FORMATS as ROW_FORMATS, read_jsonl, read_rows
from dispatch.files.spelling import as_typed as as_typed
from dispatch.files.tables import open_table as open_table, read_csv
from dispatch.files.text import (
    data_folder,
    format_of as format_of,
    missing_file as missing_file,
    read_bytes,
    read_text,
)

__all__ = [
    "data_folder",
    "parse_yaml",
    "read_bytes",
    "read_csv",
    "read_document",
    "read_jsonl",
    "read_rows",
    "read_text",
    "read_toml",
]
