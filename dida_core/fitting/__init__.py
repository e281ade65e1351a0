"""DiDA on your own images: `fit`, the model that it returns, and a verdict that needs no target labels."""
