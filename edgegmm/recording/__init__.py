"""Clips of events and images from a main stream, both made from buffered compressed packets."""
