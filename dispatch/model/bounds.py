"""Sizes past which input is refused. docs/reference/guarantees.md lists them for users."""

MB = 1024 * 1024

DOCUMENT_BYTES = 32 * MB
YAML_BYTES = 2 * MB
FILE_BYTES = 256 * MB
NESTING = 100
DOCUMENT_VALUES = 5_000_000

SLOTS = 2000
STAGES = 10_000
GROUP_NESTING = 10
PARAMETER_BYTES = 1 * MB
CARDS_PER_RUN = 2_000_000
PATH_CHARS = 500
OUTPUT_BYTES = 16 * MB
LOG_HEAD_CHARS = 4 * MB
LOG_TAIL_CHARS = 1 * MB

FOLDER_BYTES = 512 * MB
FOLDER_FILES = 50_000

# Not a limit: how much of a big file is handled at a time.
CHUNK_BYTES = MB // 4


def megabytes(size: float) -> str:
    return f"{size / MB:,.0f} MB"
