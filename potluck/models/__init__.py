"""Built-in models, and the weights of any model as they are stored and sent."""
