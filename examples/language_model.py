"""A tiny language model on a packed mix of two corpora. Kill it, and it goes on with any hosts.

    python examples/language_model.py prepare /data
    torchrun --nproc-per-node 2 examples/language_model.py train /data --checkpoint lm.pt
    torchrun --nproc-per-node 1 examples/language_model.py train /data --checkpoint lm.pt

`train` also takes a worker's grpc:// URL. The corpora ship with Python: its help, and some of its
library's source. The tokenizer is GPT-2's, from Hugging Face.
"""

import argparse
import inspect
import json
import pathlib
import subprocess
import sys
import zlib

import numpy as np
import torch
from torch import distributed, nn

import lancefeed
from tokenizing import paragraphs

LENGTH, GLOBAL_BATCH, WIDTH = 64, 8, 32
VOCABULARY, EOS = 50_257, 50_256


def prepare(folder: str) -> None:
    code = [
        part
        for module in (argparse, inspect, pathlib)
        for part in inspect.getsource(module).split("\n\n\n")
    ]
    for name, texts in {"prose": paragraphs(), "code": code}.items():
        source = pathlib.Path(folder, f"{name}.jsonl")
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        command = ["import", source, source.with_suffix(".lance"), "--tokenize", "text"]
        command += ["--tokenizer", "openai-community/gpt2"]
        subprocess.run([sys.executable, "-m", "lancefeed", *command], check=True)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.scores = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens, segment_ids, positions):
        """The loss. A token sees, and is predicted from, only its own document."""
        is_other = segment_ids[:, :, None] != segment_ids[:, None, :]
        is_hidden = is_other | torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
        states = self.layer(self.words(tokens) + self.places(positions), is_hidden)
        counts = (segment_ids[:, 1:] == segment_ids[:, :-1]) & (segment_ids[:, 1:] > 0)
        return nn.functional.cross_entropy(
            self.scores(states[:, :-1][counts]), tokens[:, 1:][counts].long()
        )


def train(base: str, checkpoint: pathlib.Path, steps: int) -> None:
    distributed.init_process_group("gloo")
    hosts, host = distributed.get_world_size(), distributed.get_rank()
    sources = [
        lancefeed.Feed(f"{base}/{name}").pack("tokens", LENGTH, eos=EOS).shuffle(seed=1)
        for name in ("prose", "code")
    ]
    feed = lancefeed.mix(sources, weights=[7, 3]).batch(GLOBAL_BATCH).take(steps)
    dataset = feed.split(hosts, host).to_torch()
    torch.manual_seed(0)
    model = Model()
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        dataset.load_state_dict(saved["data"])
    parallel, optimizer = (
        nn.parallel.DistributedDataParallel(model),
        torch.optim.SGD(model.parameters(), 1.0),
    )
    for batch in dataset:
        optimizer.zero_grad()
        (loss := parallel(**batch)).backward()
        optimizer.step()
        parts = [torch.empty_like(batch["tokens"]) for _ in range(hosts)]
        distributed.all_gather(parts, batch["tokens"])
        if host == 0:
            state, draft = dataset.state_dict(), checkpoint.with_suffix(".draft")
            torch.save({"model": model.state_dict(), "data": state}, draft)
            draft.replace(checkpoint)
            digest = zlib.crc32(np.concatenate(parts))
            print(f"step {state['step']}: batch {digest:08x}, loss {loss.item():.2f}", flush=True)
    del parallel  # if it outlives the group, PyTorch can hang as it exits
    distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["prepare", "train"])
    parser.add_argument("base", help="a folder, or for training a worker's URL")
    parser.add_argument("--checkpoint", type=pathlib.Path, default=pathlib.Path("lm.pt"))
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    if args.action == "prepare":
        prepare(args.base)
    else:
        train(args.base, args.checkpoint, args.steps)
