"""Agents that are command-line programs, Codex and Claude Code, and their use as chat models."""
