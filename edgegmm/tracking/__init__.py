"""Multi-object tracking and track confirmation."""
