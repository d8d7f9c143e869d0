"""What is done with a candidate: its folder is laid out, checked, scored and exported."""
