"""What a motor normally measures, and how far the present features are from that."""
