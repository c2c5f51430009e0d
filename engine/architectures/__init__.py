"""The registry of model families, and one file for each."""
