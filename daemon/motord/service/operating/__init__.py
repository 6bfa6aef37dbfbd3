"""Motor lifecycle operations: operator commands, assessment coverage, rewiring and renaming."""
