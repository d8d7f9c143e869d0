"""Nodes and what runs in them: wake-ups, slots, leases, calls, modes, and the local supervisor."""
