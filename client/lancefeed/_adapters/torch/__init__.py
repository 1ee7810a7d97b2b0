"""PyTorch, and the trainers that are built on it."""
