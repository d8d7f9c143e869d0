"""The process itself: one pass, the autonomous loop of passes, and the files that they leave."""
