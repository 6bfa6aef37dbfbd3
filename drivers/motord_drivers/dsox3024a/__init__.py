"""Keysight (Agilent) InfiniiVision DSO-X 3024A oscilloscope."""
