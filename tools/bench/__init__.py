"""Times Starling beside tuned PyTorch and JAX simulators on the same experiment."""
