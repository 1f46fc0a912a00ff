"""Samples in, findings out."""
