"""The columns that `--chat` adds."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pyarrow as pa

from lancefeed_core.image_tokens import IMAGES, Counting, blank, stand_in, takes_images
from lancefeed_core.messages import quoted, unknown
from lancefeed_server.needs import needing
from lancefeed_server.writing.importing import text
from lancefeed_server.writing.importing.chats.conversation import HELPERS, Conversation
from lancefeed_server.writing.importing.chats.encoding import Encoded, encode, encode_with_images
from lancefeed_server.writing.importing.chats.images import StandIns, image_column, with_image_lists
from lancefeed_server.writing.importing.chats.template import Template


@dataclass(frozen=True)
class Chat:
    columns: tuple[str, ...]
    # The tokenizer or the processor, pickled, so that every process has the very same one.
    pickled: bytes = field(repr=False)
    identity: str
    counting: Counting | None = None  # of a processor

    @classmethod
    def with_tokenizer(cls, columns: Sequence[str], name: str) -> "Chat":
        tokenizer = _load("AutoTokenizer", "tokenizer", name)
        return cls(tuple(columns), pickle.dumps((tokenizer, None)), _identity(tokenizer, name))

    @classmethod
    def with_processor(cls, columns: Sequence[str], name: str) -> "Chat":
        processor = _load("AutoProcessor", "processor", name)
        if not takes_images(processor):
            raise ValueError(f"{quoted(name)} has no processor for images: pass it to --tokenizer")
        processor.tokenizer.chat_template = processor.chat_template
        counting = Counting.of(processor)
        identity = _identity(processor.tokenizer, name, repr(counting.counts))
        _check_agrees(processor)
        return cls(tuple(columns), pickle.dumps((processor, counting)), identity, counting)

    def added_to(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.counting:
            batch = with_image_lists(batch)
        elif images := image_column(batch.schema):
            raise ValueError(
                f"the chats have a column {quoted(images)}, and a tokenizer cannot count an "
                "image's tokens: pass --processor in place of --tokenizer. If the column is no "
                "part of the chats, import without it, by --columns"
            )
        names = batch.schema.names
        for column in self.columns:
            if column not in names:
                raise ValueError(f"--chat: {unknown('column', column, names)}")
            rows = batch.select([n for n in {column, IMAGES, *HELPERS} if n in names]).to_pylist()
            encoded = [_encoder(self.pickled)(row, column) for row in rows]
            prefix = f"{column}_" if self.columns[1:] else ""
            tokens, length = text.fields(f"{prefix}input_ids", self.identity)
            for own, values in [
                (
                    self.counting.marked(tokens) if self.counting else tokens,
                    [ids for ids, _ in encoded],
                ),
                (length, [len(ids) for ids, _ in encoded]),
                (tokens.with_name(f"{prefix}labels"), [labels for _, labels in encoded]),
            ]:
                batch = batch.append_column(own, pa.array(values, own.type))
        return batch


@lru_cache(1)
def _encoder(pickled: bytes) -> Callable[[dict[str, Any], str], Encoded]:
    """Gives a function of a row and its column of messages."""
    loaded, counting = pickle.loads(pickled)
    if not counting:
        template = Template(loaded)
        return lambda row, column: encode(template, Conversation.of(row, column))
    template, stand_ins = Template(loaded.tokenizer, loaded.image_token), StandIns(loaded, counting)

    def with_images(row: dict[str, Any], column: str) -> Encoded:
        conversation = Conversation.of(row, column, has_marks=True)
        return encode_with_images(template, conversation, list(map(stand_ins, row[IMAGES])))

    return with_images


def _load(class_name: str, kind: str, name: str) -> Any:
    auto_class = getattr(needing("transformers", "transformers", "--chat"), class_name)
    try:
        return auto_class.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise ValueError(f"the {kind} {quoted(name)} cannot be loaded: {error}") from None


def _identity(tokenizer: Any, name: str, settings: str = "") -> str:
    if not (tokenizer.chat_template and tokenizer.is_fast):
        raise ValueError(
            f"--chat needs a fast tokenizer with a chat template, unlike {quoted(name)}"
        )
    return text.identity(
        tokenizer.backend_tokenizer.to_str(), f"{tokenizer.chat_template}{settings}"
    )


def _check_agrees(processor: Any) -> None:
    """Raises if the processor's image tokens differ from our count.

    We count each image by itself, and some processors go by how many a conversation has.
    """
    sizes = [(60, 90), (500, 400)]
    images = [{"type": "image", "image": blank(size)} for size in sizes]
    messages = [
        {"role": "user", "content": [*images, {"type": "text", "text": "Which?"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Both."}]},
    ]
    conversation = Conversation.of({"messages": messages}, "messages")
    stand_ins = [stand_in(processor, size) for size in sizes]
    template = Template(processor.tokenizer, processor.image_token)
    ours = encode_with_images(template, conversation, stand_ins)[0].tolist()
    (theirs,) = processor.apply_chat_template([messages], tokenize=True)
    if ours[: len(theirs)] != list(theirs):  # Ours may end in a stop that the template lacks.
        raise ValueError(
            f"{type(processor).__name__} does not make each image's tokens from its size alone, "
            "so they cannot be stored beforehand"
        )
