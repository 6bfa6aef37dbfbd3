"""A motor and its sensors, simulated from the equivalent circuit."""
