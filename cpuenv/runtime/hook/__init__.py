"""This folder goes on PYTHONPATH, so it must hold no other module."""
