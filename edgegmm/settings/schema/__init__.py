"""The configuration's pydantic models."""
