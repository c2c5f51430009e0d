"""Keeps chats in SQLite."""
