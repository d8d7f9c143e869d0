"""One call of a worker on a card, from its lease to the ending that the store records."""
