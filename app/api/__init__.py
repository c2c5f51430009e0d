"""The OpenAI-compatible API, which lends the loaded model to other programs."""
