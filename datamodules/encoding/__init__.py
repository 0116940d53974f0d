"""Text to token ids, for training, prediction and every endpoint.

This package imports without torch and without the rest of lit-text, since each model folder gets a copy of it.
"""
