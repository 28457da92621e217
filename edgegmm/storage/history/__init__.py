"""Past events in SQLite, with their thumbnails and clips as plain files. docs/history.md describes the format."""
