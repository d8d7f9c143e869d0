"""What starts a run or changes one: submitting, retrying, rerunning and a person's answers."""
