"""The process's rules, as pure functions of its documents."""
