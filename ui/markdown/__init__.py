"""Streams Markdown into a text view. No step goes through HTML."""
