"""What is settled before anything is spent: the settings, the roles, the tasks and the expected cost."""
