"""Commands and their output. No decisions."""
