"""How results reach the cards that take them, and their parents."""
