"""Nodes and what runs in them: wake-ups, lanes, leases, calls, modes, and the local supervisor."""
