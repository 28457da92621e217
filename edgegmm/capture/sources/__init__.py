"""Source resolution and demuxing."""
