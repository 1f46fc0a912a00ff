"""What runs inside a job's Python. docs/internals.md explains it."""
