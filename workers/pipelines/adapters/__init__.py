"""Adapters: the context, tools, skills and subagents that an acting agent is given."""

from workers.pipelines.adapters.manifest import check_adapter

__all__ = ["check_adapter"]
