"""The page on which people chat."""
