"""`dispatch mcp`: registered workflows and their runs as tools for an agent, over the Python API."""
