"""Messages that persist until the broker acknowledges them."""
