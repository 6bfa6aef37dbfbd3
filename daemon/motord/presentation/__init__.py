"""Formats verdicts as text, charts and HTML."""
