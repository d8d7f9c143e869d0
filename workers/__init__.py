"""One package per kind of work. The engine finds them through entry points."""
