"""A tiny PyTorch model that records the ids in every batch that it gets."""

import torch


class Model(torch.nn.Module):
    def __init__(self, seen):
        super().__init__()
        self.seen, self.weight = seen, torch.nn.Parameter(torch.ones(1))

    def forward(self, id):
        self.seen.append(id.tolist())
        return {"loss": (self.weight * id).mean()}
