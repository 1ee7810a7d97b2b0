"""The dataset and the loader that PyTorch's trainers are given."""
