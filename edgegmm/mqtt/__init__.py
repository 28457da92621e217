"""MQTT output and commands. `publisher.Publisher` is the daemon's interface."""
