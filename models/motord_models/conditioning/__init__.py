"""Raw samples to validated phasors: one source at a time, one 0.2 s step at a time."""
