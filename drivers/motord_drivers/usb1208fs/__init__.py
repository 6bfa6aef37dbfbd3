"""Measurement Computing USB-1208FS and USB-1208FS-Plus."""
