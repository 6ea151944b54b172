"""The worker process, which follows the logs of its graphs and answers their queries."""
