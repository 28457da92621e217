"""YAML file to validated settings."""
