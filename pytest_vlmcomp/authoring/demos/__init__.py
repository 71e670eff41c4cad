"""Making a demonstration set with a chat model and an image model: the paper's Figure 1."""
