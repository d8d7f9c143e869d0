"""One module for each wire format. Each has a model class that makes one request and never retries."""

# Sent to a server that needs no key. Given none, the clients would send whichever key the environment holds.
NO_KEY = "none"
