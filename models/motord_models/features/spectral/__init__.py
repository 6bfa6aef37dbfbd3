"""Spectra of the current, flux and vibration, and the components in them."""
