"""Results as they are shown: in the terminal, on the board, and as HTML, Markdown and JUnit XML."""
