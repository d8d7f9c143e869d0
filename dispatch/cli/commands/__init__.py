"""The built-in commands, each module for one job. `dispatch.cli` imports a module only when it is needed."""
