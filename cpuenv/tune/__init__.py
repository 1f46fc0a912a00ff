"""Candidates, trials and statistics."""
