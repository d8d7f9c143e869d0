"""Points and targets, read from tables as people save them."""
