"""How statements reach the database: connections, locks, batches and round trips. It knows no move."""
