"""Checks that packed rows give the loss of their documents alone, however they are collated."""

import sys

import datasets
import pytest
import torch
import transformers
import trl
from transformers import modeling_flash_attention_utils as flash

import lancefeed
from support import chats

rows, model = lancefeed.Feed(sys.argv[1]), chats.tiny_model()
tokenizer = chats.save_tokenizer(sys.argv[2], chats.template())
documents = [{k: torch.tensor(row[k])[None] for k in ("input_ids", "labels")} for row in rows]
tokens = sum((each["labels"][:, 1:] >= 0).sum() for each in documents)
alone = sum(model(**each, num_items_in_batch=tokens).loss.item() for each in documents)


def loss(
    columns=("input_ids", "labels"),
    collator=None,
    size=2,
    feed=rows,
    kind=lancefeed.Trainer,
    **more,
):
    config = trl.SFTConfig if more else transformers.TrainingArguments
    args = config(sys.argv[2], use_cpu=True, bf16=False, per_device_eval_batch_size=size)
    feed = feed.pack(list(columns), 24, whole=True) if columns else feed
    return kind(model, args, collator, feed, feed, **more).evaluate()["eval_loss"]


padding = transformers.DataCollatorWithPadding(tokenizer)


def own(batch):
    return padding([{name: row[name] for name in ("input_ids", "labels")} for row in batch])


stock = (
    transformers.default_data_collator,
    transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
)
found = [loss(collator=each) for each in (*stock, padding, own)] + [
    loss(size=n) for n in (1, 3, 64)
]
found += [loss(["input_ids", mask]) for mask in ("assistant_masks", "completion_mask")]
with pytest.raises(ValueError, match=r"write pack..'input_ids', 'labels'"):
    loss(["input_ids"])
assert loss(["input_ids"], feed=rows.select("input_ids")) != pytest.approx(alone, rel=1e-3)
with pytest.raises(ValueError, match="changes the shape"):
    loss(collator=lambda batch: {"input_ids": torch.ones(1, 3)})


class Parallel(lancefeed.Trainer):
    get_cp_size, get_tp_size = lambda self: 2, lambda self: 0.5


with pytest.raises(ValueError, match="context parallelism"):
    loss(kind=Parallel)


def dense(q, k, v, causal=False, softmax_scale=None, dropout_p=0):
    q, k, v = (each.transpose(1, 2).float() for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(
        1, 2
    )


def varlen(
    q,
    k,
    v,
    cu_seqlens_q,
    cu_seqlens_k,
    max_seqlen_q,
    max_seqlen_k,
    causal=False,
    softmax_scale=None,
    dropout_p=0,
):
    assert max_seqlen_q == cu_seqlens_q.diff().max() and cu_seqlens_q.dtype == torch.int32
    parts = (each[None].split(cu_seqlens_q.diff().tolist(), 1) for each in (q, k, v))
    return torch.cat([dense(*each, causal) for each in zip(*parts, strict=True)], 1)[0]


flash._lazy_imports = lambda *_, **__: (dense, varlen, None, flash._pad_input, flash._unpad_input)
model.config._attn_implementation_internal = "flash_attention_2"
found += [loss(size=n) for n in (1, 3)]
assert flash._loaded_implementation == "flash_attention_2"
model.config._attn_implementation_internal = "sdpa"


class SFT(lancefeed.Trainer, trl.SFTTrainer):
    pass


masked = rows.select(["input_ids", "assistant_masks"])
found += [
    loss(kind=SFT, processing_class=tokenizer),
    loss((), None, 64, masked, SFT, processing_class=tokenizer),
]


def sft_loss(kind, data, max_length, **options):
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "save_strategy": "no"}
    plain |= {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2}
    plain |= {"train_sampling_strategy": "sequential", "num_train_epochs": 1, "learning_rate": 0}
    args = trl.SFTConfig(sys.argv[2], max_length=max_length, **plain, **options)
    trainer = kind(model, args, None, data, data, processing_class=tokenizer)
    trained = trainer.train()
    return [trainer.evaluate()["eval_loss"], trained.training_loss, trained.global_step]


# Three tokens leave a third of the rows without a label.
for mask, options in [
    ("labels", {}),
    ("completion_mask", {}),
    ("completion_mask", {"completion_only_loss": True}),
]:
    own = rows.select(["input_ids", mask])
    theirs = datasets.Dataset(own.to_arrow().read_all())
    expected = sft_loss(trl.SFTTrainer, theirs, 3, **options)
    assert sft_loss(SFT, own, 3, **options) == pytest.approx(expected, rel=1e-5), (mask, options)
with pytest.raises(ValueError, match="without any label"):
    sft_loss(
        SFT,
        rows.select(["input_ids", "labels"]).filter("array_length(input_ids) % 3 = 0").take(2),
        3,
    )
with pytest.raises(ValueError, match="--chat COLUMN"):
    loss((), feed=rows.select("labels"), kind=SFT, processing_class=tokenizer)
assert found == pytest.approx([alone] * len(found), rel=1e-5)
