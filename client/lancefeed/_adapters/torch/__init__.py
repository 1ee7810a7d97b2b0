"""PyTorch's tensors, and passes that a DataLoader's workers may read."""
