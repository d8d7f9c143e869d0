"""The process's fixed words. The commands' help needs them, so nothing is imported here."""

from typing import Literal

OPERATIONS = ("projection", "difference", "subset", "product")
PROPOSED_ACTIONS = (
    "propose_operation_handle",
    "propose_component_transform",
    "request_schema_extension",
    "request_human_review",
)

# Changes that outlive the run. Only a person can accept one.
SHARED_SCOPES = ("world_schema", "world_generator")
SCOPES = ("run_only", *SHARED_SCOPES)

# What the process waits for, in order.
ARTEFACTS = ("brief", "world", "task_run", "operation_plan", "governance_proposal", "governance_decision")

# The stages that a model can stand in for.
Stage = Literal["intake", "world", "review", "operation"]
STAGES: tuple[Stage, ...] = ("intake", "world", "review", "operation")

# Scores closer than this are taken to be the same.
LEAST_GAIN = 0.02
