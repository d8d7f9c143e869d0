"""The user's files and folders, as they travel with a run."""
