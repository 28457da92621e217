"""Keys that the YAML parser needs. They are outside the schema, so that parsing does not load pydantic."""

SOURCE_KEYS = ("source", "main_source")
