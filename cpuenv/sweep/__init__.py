"""`cpuenv sweep`: run a list of commands, each on its own CPUs and GPUs."""
