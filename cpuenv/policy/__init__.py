"""Machine and request in, Plan out. No I/O."""
