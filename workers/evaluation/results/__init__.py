"""An evaluation's results: their formats, reading them from the store or a folder, comparing them, and the gate."""
