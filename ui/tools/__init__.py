"""Setting up tools: the page, and the form for a server."""
