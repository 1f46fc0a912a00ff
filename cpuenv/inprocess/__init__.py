"""What runs inside the job's Python: apply(), the start-up hook and its guards."""
