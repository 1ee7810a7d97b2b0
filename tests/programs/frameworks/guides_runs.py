"""Runs the guide's SFT and DPO in FOLDER/NAME, or goes on with them. Prints each step's loss."""

import json
import os
import re
import sys

import trl

from support.processes import REPOSITORY


def guides_runs(folder, name):
    """With the guide's own code, but for the sizes."""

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
    page, found = (REPOSITORY / "docs/guides/language-models.md").read_text(), []
    for code in re.findall(r"```python\n(# (?:sft|dpo)\.py\n.*?)```", page, re.S):
        code = code.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "model").replace("2048", "160")
        exec(code.replace("/data/", ""), names := {})
        history = names["trainer"].state.log_history
        found.append([each["loss"] for each in history if "loss" in each])
    return found


print("\n" + json.dumps(guides_runs(*sys.argv[1:])))
