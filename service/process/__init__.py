"""Running as processes: the supervisor, memory limits and logging."""
