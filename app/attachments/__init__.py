"""Files that go with a message: reading them, and fitting them into the context."""
