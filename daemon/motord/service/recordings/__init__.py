"""Analyses the files of a `directory` source, and keeps each motor's last result."""
