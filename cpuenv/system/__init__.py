"""Thin wrappers of the system: /proc, masks, memory policy, ELF files and mallopt."""
