"""What the middleware and the plugins for inference servers are made of."""
