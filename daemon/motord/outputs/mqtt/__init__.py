"""The MQTT output: client setup, connection handling, retained topics and outbox delivery."""
