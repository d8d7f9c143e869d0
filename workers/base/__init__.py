"""What the workers share: starting a run, reading an answer, and waiting for children."""
