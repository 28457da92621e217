"""Image operations that hold no detection state."""
