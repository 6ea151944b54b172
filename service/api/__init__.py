"""The API process: HTTP and WebSocket in front, the log and the workers behind."""
