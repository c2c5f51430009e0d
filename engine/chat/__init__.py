"""Turns messages into tokens, and tokens into a reply."""
