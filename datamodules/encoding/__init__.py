"""Text to token ids, for training, `predict` and every endpoint.

These files import without torch, and are copied whole into model folders.
"""
