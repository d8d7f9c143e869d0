"""The course of a refinement: the search, the confirmation, and the loop that runs them in turn."""
