"""The workers that every workflow can use: manual, function, command, gate, report, for-each, revise."""
