"""JSON Schemas of workflows and runtime maps, for editors. `make schemas` writes them."""

import json
import sys
from pathlib import Path

from dispatch.compiler.documents import MapDocument, WorkflowDocument


def schemas() -> dict[str, str]:
    """The text of each, by file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": json.dumps(dialect | schema, indent=2) + "\n"
        for name, schema in {
            "workflow": WorkflowDocument.model_json_schema(),
            "runtime-map": MapDocument.model_json_schema(),
        }.items()
    }


if __name__ == "__main__":
    for file_name, text in schemas().items():
        Path(sys.argv[1], file_name).write_text(text)
