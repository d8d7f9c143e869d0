"""JSON Schemas of workflows and runtime maps, for editors. `make schemas` writes them."""

import json
import sys
from pathlib import Path

from dispatch.compiler.documents import MapDocument, WorkflowDocument
from dispatch.model.wording.keys import DESCRIBING_KEY


def schemas() -> dict[str, str]:
    """The text of each, by file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    workflow, runtime_map = WorkflowDocument.model_json_schema(), MapDocument.model_json_schema()
    # The top of a map stays open, for workers' sections.
    for each in [workflow, *workflow["$defs"].values(), *runtime_map["$defs"].values()]:
        each |= {"patternProperties": {DESCRIBING_KEY.pattern: {}}, "additionalProperties": False}
    return {
        f"{name}.schema.json": json.dumps(dialect | schema, indent=2) + "\n"
        for name, schema in {"workflow": workflow, "runtime-map": runtime_map}.items()
    }


if __name__ == "__main__":
    for file_name, text in schemas().items():
        Path(sys.argv[1], file_name).write_text(text)
