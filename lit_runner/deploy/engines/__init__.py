"""A file for each faster engine: how a model is converted for it. `lit_models.handlers.engines` runs the result."""
