"""Single steps that every workflow can use: function, command, manual and report."""
