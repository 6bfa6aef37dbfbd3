"""What the conditioned signals show: speed, spectra, unbalance and load. No baseline is read."""
