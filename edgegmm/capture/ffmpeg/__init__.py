"""Decoding with FFmpeg, and its errors and logs."""
