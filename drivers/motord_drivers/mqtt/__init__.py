"""Waveforms that any DAQ publishes to the MQTT broker."""
