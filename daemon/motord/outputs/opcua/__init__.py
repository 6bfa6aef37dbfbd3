"""A read-only OPC UA server, with an object for each motor."""
