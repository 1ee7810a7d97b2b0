"""The columns that `--chat` adds."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.describe import IGNORED_LABEL
from lancefeed_core.messages import quoted, unknown
from lancefeed_server.needs import needing
from lancefeed_server.writing.importing import text
from lancefeed_server.writing.importing.chats.conversation import HELPERS, Conversation
from lancefeed_server.writing.importing.chats.template import Template


@dataclass(frozen=True)
class Chat:
    columns: tuple[str, ...]
    tokenizer: bytes = field(repr=False)  # pickled, so that every process has the very same one
    identity: str

    @classmethod
    def of(cls, columns: Sequence[str], name: str) -> "Chat":
        kind = needing("transformers", "transformers", "--chat").AutoTokenizer
        try:
            tokenizer = kind.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise ValueError(f"the tokenizer {quoted(name)} cannot be loaded: {error}") from None
        if not (tokenizer.chat_template and tokenizer.is_fast):
            raise ValueError(
                f"--chat needs a fast tokenizer with a chat template, unlike {quoted(name)}"
            )
        identity = text.identity(tokenizer.backend_tokenizer.to_str(), str(tokenizer.chat_template))
        return cls(tuple(columns), pickle.dumps(tokenizer), identity)

    def added_to(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        names, template = batch.schema.names, _loaded(self.tokenizer)
        for column in self.columns:
            if column not in names:
                raise ValueError(f"--chat: {unknown('column', column, names)}")
            rows = batch.select([n for n in {column, *HELPERS} if n in names]).to_pylist()
            encoded = [encode(template, Conversation.of(row, column)) for row in rows]
            prefix = f"{column}_" if self.columns[1:] else ""
            tokens, length = text.fields(f"{prefix}input_ids", self.identity)
            for own, values in [
                (tokens, [ids for ids, _ in encoded]),
                (length, [len(ids) for ids, _ in encoded]),
                (tokens.with_name(f"{prefix}labels"), [labels for _, labels in encoded]),
            ]:
                batch = batch.append_column(own, pa.array(values, own.type))
        return batch


@lru_cache(1)
def _loaded(tokenizer: bytes) -> Template:
    return Template(pickle.loads(tokenizer))


def encode(template: Template, conversation: Conversation) -> tuple[np.ndarray, np.ndarray]:
    """Gives the tokens and their labels."""
    whole, is_trained = template.trained_text(conversation)
    encoded = template.tokenizer(
        whole, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    ids, ends = np.array(encoded["input_ids"], np.int32), np.array(encoded["offset_mapping"])[:, 1]
    return ids, np.where(is_trained[np.maximum(ends - 1, 0)], ids, IGNORED_LABEL).astype(np.int32)
