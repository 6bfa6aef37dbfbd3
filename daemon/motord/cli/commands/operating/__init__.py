"""Commands that run, query or control the service."""
