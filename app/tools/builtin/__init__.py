"""The tools that come with the app."""
