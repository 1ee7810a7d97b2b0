"""A tiny chat model and its tokenizer, and runs that fine-tune it.

`python -m support.chats FOLDER NAME` runs the guide's SFT and DPO in FOLDER/NAME, or goes on with
them, and prints each step's loss.
"""

import json
import os
import re
import sys

import tokenizers
import torch
import transformers

import lancefeed
from support.processes import REPOSITORY

TURN = "<{{ m.role }}>\n%s<end>\n"
BODY = "{{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<assistant>\n{% endif %}"
TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}"


def template(body=BODY, prompt=PROMPT):
    return TOOLS + "{% for m in messages %}" + TURN % body + "{% endfor %}" + prompt


def save_tokenizer(folder, chat_template):
    letters = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    made = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(sorted(letters))}, [])
    )
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=made, eos_token="<end>")
    tokenizer.chat_template, tokenizer.pad_token = chat_template, "<end>"
    tokenizer.save_pretrained(folder)
    return tokenizer


def tiny_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=257, num_attention_heads=2, initializer_range=0.5, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def guides_runs(folder, name):
    """With the guide's own code, but for the sizes."""
    import trl

    def small(kind):
        def config(output, **options):
            parts = 2 // int(os.environ.get("WORLD_SIZE", 1))
            sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": parts}
            plain = {
                "use_cpu": True,
                "bf16": False,
                "gradient_checkpointing": False,
                "optim": "sgd",
            }
            steps = {"logging_steps": 1, "save_steps": 2, "learning_rate": 0.05, "max_steps": 5}
            os.makedirs(f"{name}/{output}", exist_ok=True)
            return kind(f"{name}/{output}", **options | sizes | plain | steps)

        return config

    os.chdir(folder)
    trl.SFTConfig, trl.DPOConfig = small(trl.SFTConfig), small(trl.DPOConfig)
    page, found = (REPOSITORY / "docs/language-models.md").read_text(), []
    for code in re.findall(r"```python\n(# (?:sft|dpo)\.py\n.*?)```", page, re.S):
        code = code.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "model").replace("2048", "160")
        exec(code.replace("/data/", ""), names := {})
        history = names["trainer"].state.log_history
        found.append([each["loss"] for each in history if "loss" in each])
    return found


def unpacked_losses(feed):
    """Of the same SFT, one conversation at a time and with no Trainer."""
    model, rows = (
        tiny_model(),
        {
            r["_rowid"]: r
            for r in lancefeed.Feed("chats", columns=["_rowid", "input_ids", "labels"])
        },
    )
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.05), []
    for step in range(5):
        own = [rows[each] for each in feed.repeat().origins(step)["_rowid"].to_pylist()]
        tokens = sum(int((row["labels"] >= 0).sum()) for row in own)
        inputs = (
            {k: torch.tensor(row[k])[None].long() for k in ("input_ids", "labels")} for row in own
        )
        loss = sum(model(**each, num_items_in_batch=tokens).loss for each in inputs)
        (
            optimizer.zero_grad(),
            loss.backward(),
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1),
        )
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 5)
        optimizer.step(), losses.append(loss.item())
    return losses


if __name__ == "__main__":
    print("\n" + json.dumps(guides_runs(*sys.argv[1:])))
