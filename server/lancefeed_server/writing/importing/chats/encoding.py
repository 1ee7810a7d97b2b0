"""From a conversation and its images to tokens and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lancefeed_core.columns.describe import IGNORED_LABEL
from lancefeed_server.writing.importing.chats.conversation import Conversation
from lancefeed_server.writing.importing.chats.template import Template

Encoded = tuple[np.ndarray, np.ndarray]  # the tokens, and their labels


def encode(template: Template, conversation: Conversation) -> Encoded:
    if conversation.images:
        raise ValueError("it has an image, which a tokenizer cannot count: pass --processor NAME")
    return _tokens(template.tokenizer, *template.trained_text(conversation), adds_special=False)


def encode_with_images(
    template: Template, conversation: Conversation, stand_ins: Sequence[str]
) -> Encoded:
    """Gives what the processor's `apply_chat_template` does. Each image has one of those texts."""
    if conversation.images != len(stand_ins):
        raise ValueError(
            f"its messages mark {conversation.images} images, and it has {len(stand_ins)}"
        )
    text, is_trained = template.trained_text(conversation)
    first, *rest = text.split(template.image_token)
    if len(rest) != len(stand_ins):
        raise ValueError(
            f"it has {len(stand_ins)} images, and under the chat template {template.image_token} "
            f"stands in it {len(rest)} times"
        )
    texts, flags, done = [first], [is_trained[: len(first)]], len(first)
    for stand_in, after in zip(stand_ins, rest, strict=True):
        done += len(template.image_token) + len(after)
        texts += [stand_in, after]
        flags += [np.zeros(len(stand_in), bool), is_trained[done - len(after) : done]]
    bos = template.tokenizer.bos_token
    adds_special = not (bos and text.startswith(bos))
    return _tokens(template.tokenizer, "".join(texts), np.concatenate(flags), adds_special)


def _tokens(tokenizer: Any, text: str, is_trained: np.ndarray, adds_special: bool) -> Encoded:
    encoded = tokenizer(
        text, add_special_tokens=adds_special, return_offsets_mapping=True, verbose=False
    )
    ids, ends = np.array(encoded["input_ids"], np.int32), np.array(encoded["offset_mapping"])[:, 1]
    return ids, np.where(is_trained[np.maximum(ends - 1, 0)], ids, IGNORED_LABEL).astype(np.int32)
