"""Recordings that a relay or another program saves in a directory."""
