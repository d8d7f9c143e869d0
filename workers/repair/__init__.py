"""The repair process: its rules as pure functions, and the commands and the worker that share them."""
