"""Time the steps of a running loop, and tune it from inside."""
