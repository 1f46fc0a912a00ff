"""Files in, Machine out."""
