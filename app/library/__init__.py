"""The models that the user has, or can get."""
