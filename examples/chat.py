"""A function that turns conversations into `input_ids` and `labels`, for fine-tuning.

    lancefeed import chats.jsonl /data/chats --transforms chat \\
        --transform 'chat={"tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct"}'

Each record has `messages`, a list of {"role": ..., "content": ...}. The tokenizer is a name or a
folder, and must have a chat template. The labels are -100 outside the assistant's turns.
"""

import functools

import numpy as np
import pyarrow as pa
from transformers import AutoTokenizer

import lancefeed

IGNORED = -100
load = functools.cache(AutoTokenizer.from_pretrained)


@lancefeed.transform(version=1, inputs=["messages"])
def chat(batch, seeds, tokenizer):
    rows = [encode(load(tokenizer), messages) for messages in batch["messages"].to_pylist()]
    kind = pa.list_(pa.int32())
    return pa.RecordBatch.from_pylist(rows, pa.schema({"input_ids": kind, "labels": kind}))


def encode(tokenizer, messages):
    render = functools.partial(tokenizer.apply_chat_template, tokenize=False)
    text = render(messages)
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    ids, ends = np.array(encoded["input_ids"]), np.array(encoded["offset_mapping"])[:, 1]
    labels = np.full_like(ids, IGNORED)
    for turn, message in enumerate(messages):
        if message["role"] == "assistant" and turn:
            prompt = render(messages[:turn], add_generation_prompt=True)
            answered = render(messages[: turn + 1])
            if not (answered.startswith(prompt) and text.startswith(answered)):
                raise ValueError("the template rewrites earlier turns, so they cannot be marked")
            is_answer = (len(prompt) < ends) & (ends <= len(answered))
            labels[is_answer] = ids[is_answer]
    return {"input_ids": ids, "labels": labels}
