"""`show`."""

from typing import Any

from lancefeed._adapters.page.page import Page, page_of
from lancefeed._adapters.page.tokens import TokenView, decoder_of
from lancefeed._calls.origins import pass_holding
from lancefeed._position.chained import Chained


def show(self: Chained, step: int = 0, *, tokenizer: Any = None) -> Page:
    """Shows a batch as the model gets it, with its images, sounds and text.

    A notebook displays the result, and its `save(path)` writes one HTML file. It counts as no pass.

    Args:
        step: Which batch, from 0.
        tokenizer: Turns tokens into text. It is a tokenizer or a processor of Hugging Face's, or a
            model's name.

    Example:
        >>> feed = lancefeed.Feed("sample/photos").decode_image("image", 32, crop="random")
        >>> feed.batch(2).show().save("batch.html")
    """
    start, step = pass_holding(self, step, "show()")
    if not (decode := decoder_of(tokenizer)) and tokenizer is not None:
        raise ValueError(f"tokenizer is a name, or has a method decode, unlike {tokenizer!r:.60}")
    return page_of(start, step, f"Step {step:,}", TokenView(decode))
