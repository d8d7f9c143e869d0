"""Runners: the supervised processes in which users' code runs.

`pool` is the node's side and `forkserver` the process between. What a runner itself imports
(`process`, `wire`, `loading`, `entries`) uses only the standard library, as a role may name an
interpreter in which nothing is installed.
"""
