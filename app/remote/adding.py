"""Adds a server, once it has shown that the address and the key work."""

from dataclasses import replace

from app.remote.client import Client
from app.remote.servers import Server, new_server, save_server, server_named
from engine.stopping import StopFlag


def add_server(name: str, address: str, key: str, stop: StopFlag) -> Server:
    """Without a key, a server that is added again at the same address keeps the one it has."""
    server, key = new_server(name, address), key.strip()
    earlier = server_named(server.name)
    if earlier and earlier.url == server.url:
        server = earlier
    client = Client(server, key or server.key())
    models = client.models(stop)
    client.check_key(stop)
    return save_server(replace(server, models=tuple(models)), key)
