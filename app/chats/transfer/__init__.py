"""Chats into and out of files that other programs read and write."""
