"""What an evaluation's card works out from its trials when it ends: rows, summaries and a ranking."""
