"""The message types of the service: verdicts, status and payloads."""
