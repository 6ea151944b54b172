"""What the service needs to run as a set of processes: the supervisor, memory limits and logging."""
