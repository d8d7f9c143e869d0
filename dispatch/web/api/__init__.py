"""What programs call: the JSON API, its event stream, and the metrics."""
