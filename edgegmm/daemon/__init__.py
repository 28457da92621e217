"""The long-running process, which connects the cameras to the sinks. See docs/architecture.md."""
