"""Reads the files that a publisher released."""
