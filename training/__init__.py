"""The torch model and its training. Needs the `train` extra."""
