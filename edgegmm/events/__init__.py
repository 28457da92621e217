"""Confirmed tracks to events, zone states and thumbnails."""
