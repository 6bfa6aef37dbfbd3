"""The three-way decision on an indicator, and what the decisions say of a fault and a motor."""
