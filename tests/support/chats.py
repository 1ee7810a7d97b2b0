"""A tiny chat model and its tokenizer."""

import tokenizers
import torch
import transformers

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
