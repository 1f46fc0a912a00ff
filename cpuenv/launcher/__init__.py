"""Plan in, effects out."""
