"""What Prometheus scrapes from the API and from the workers."""
