"""How each family writes tool calls. A dialect only finds calls, names and raw values."""
