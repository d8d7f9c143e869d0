"""The product as a whole: its manual, its package, and what it has promised to keep."""
