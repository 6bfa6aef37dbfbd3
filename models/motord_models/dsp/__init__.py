"""Signal processing, independent of fault types."""
