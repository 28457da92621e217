"""The settings schema, and its loading and validation."""
