"""The token loop."""
