"""What a process was handed, gathered into its plan. It reads; policy decides."""
