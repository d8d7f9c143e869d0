"""The rows that an agent is evaluated on."""
