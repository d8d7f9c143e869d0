"""What changes runs and cards. Each move is a function of a Transaction."""
