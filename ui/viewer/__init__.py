"""The panel that shows a tool call and its result."""
