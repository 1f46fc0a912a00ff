"""What cpuenv knows of each library: its variables, its pool and every patch."""
