"""Reads sources into ring buffers, and maps buffer rows to motors."""
