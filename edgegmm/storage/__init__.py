"""Versioned files in the state directory."""
