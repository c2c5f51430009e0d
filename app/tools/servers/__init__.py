"""MCP servers: how they are described, started and called."""
