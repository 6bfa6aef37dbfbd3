"""Persistent state: the outbox, alarms, baselines and history, in one SQLite file."""
