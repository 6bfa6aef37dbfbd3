"""Recovery from a corrupt or full database: the replica, the watermark and salvage."""
