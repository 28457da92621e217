"""One broker connection: handshake, send queue and reconnection."""
