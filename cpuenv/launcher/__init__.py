"""Start jobs: exec, spawn, supervision, claims and shell code."""
