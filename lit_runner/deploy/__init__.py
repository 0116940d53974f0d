"""From a checkpoint to an endpoint: the model folder, its handlers and the server."""
