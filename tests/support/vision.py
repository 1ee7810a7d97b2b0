"""Tiny vision-language models of four kinds, their processors, and chats with images."""

import io
import json
from pathlib import Path

import numpy as np
import torch
import transformers as hf
import trl
from click.testing import CliRunner
from PIL import Image

from lancefeed._cli import main
from support import chats

TEXT = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 320}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "image_size": 32}
VISION |= {"num_attention_heads": 2, "patch_size": 8, "initializer_range": 0.3}


class QwenForImages(hf.Qwen2VLProcessor):
    """The stock one also takes videos, for which it needs torchvision."""

    def __init__(self, image_processor, tokenizer, chat_template=None, **options):
        self.image_token, self.image_token_id = tokenizer.image_token, tokenizer.image_token_id
        hf.ProcessorMixin.__init__(self, image_processor, tokenizer, chat_template=chat_template)


hf.AutoProcessor.register(hf.Qwen2VLConfig, QwenForImages, exist_ok=True)


def _tokenizer(folder, **named):
    plain = chats.save_tokenizer(folder, None)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=plain.backend_tokenizer,
        bos_token="<s>",
        eos_token="<end>",
        pad_token="<pad>",
        extra_special_tokens=named,
    )


def _template(name):
    return (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text()


def smolvlm(folder):
    images = hf.Idefics3ImageProcessorPil(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    tokenizer = _tokenizer(folder)
    processor = hf.Idefics3Processor(
        images, tokenizer, image_seq_len=4, chat_template=_template("smolvlm")
    )
    config = hf.Idefics3Config(
        vision_config=VISION,
        text_config=TEXT | {"model_type": "llama"},
        scale_factor=2,
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return processor, hf.Idefics3ForConditionalGeneration(config)


def qwen(folder):
    tokenizer = _tokenizer(folder, image_token="<|image_pad|>")
    images = hf.Qwen2VLImageProcessorPil(min_pixels=28 * 28 * 4, max_pixels=28 * 28 * 12)
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 10.0}
    config = hf.Qwen2VLConfig(
        text_config=TEXT | {"rope_parameters": rope, "bos_token_id": 0, "eos_token_id": 0},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        image_token_id=tokenizer.image_token_id,
    )
    processor = QwenForImages(images, tokenizer, _template("qwen2_5_vl"))
    return processor, hf.Qwen2VLForConditionalGeneration(config)


def llava(folder):
    tokenizer = _tokenizer(folder, image_token="<image>")
    images = hf.LlavaImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    processor = hf.LlavaProcessor(
        images, tokenizer, 8, "default", _template("llava_next"), num_additional_image_tokens=1
    )
    config = hf.LlavaConfig(
        vision_config=VISION | {"model_type": "clip_vision_model"},
        text_config=TEXT | {"model_type": "llama"},
        image_token_index=tokenizer.image_token_id,
        vision_feature_layer=-1,
    )
    return processor, hf.LlavaForConditionalGeneration(config)


def gemma(folder):
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    tokenizer = _tokenizer(folder, image_token="<image_soft_token>", **marks)
    images = hf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    processor = hf.Gemma3Processor(images, tokenizer, _template("gemma3"), image_seq_length=4)
    config = hf.Gemma3Config(
        vision_config=VISION,
        text_config=TEXT | {"head_dim": 16},
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    model = hf.Gemma3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    return processor, model


def made(kind, folder):
    """Saves the processor in that folder."""
    torch.manual_seed(0)
    processor, model = globals()[kind](folder)
    processor.save_pretrained(folder)
    return processor, model


def photo(seed):
    """Every fifth is stored on its side, as cameras do."""
    rng, exif = np.random.default_rng(seed), Image.Exif()
    exif[0x0112] = 6 if seed % 5 == 0 else 1
    pixels = rng.integers(0, 256, (*rng.choice([30, 45, 100, 170], 2), 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", exif=exif)
    return file.getvalue()


def write_llava(folder, counts):
    """Writes a chat with each of those numbers of images. Gives them as a processor takes them."""
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    records, conversations = [], []
    for key, count in enumerate(counts):
        names = [f"{key}_{at}.jpg" for at in range(count)]
        for at, name in enumerate(names):
            (folder / "pictures" / name).write_bytes(photo(7 * key + at))
        images = [{"type": "image", "path": str(folder / "pictures" / name)} for name in names]
        asked, answer = "What?" + "?" * key, f"Thing {key}."
        turns = [("human", "<image>\n" * count + asked), ("gpt", answer)]
        record = {"id": key, "conversations": [{"from": who, "value": v} for who, v in turns]}
        records.append(record | ({"image": names if count > 1 else names[0]} if count else {}))
        conversations.append(
            [
                {"role": "user", "content": [*images, {"type": "text", "text": asked}]},
                {"role": "assistant", "content": [{"type": "text", "text": answer}]},
            ]
        )
    (folder / "chats.json").write_text(json.dumps(records, indent=1))
    return conversations


def command(*arguments):
    """Gives what it has printed if it fails."""
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code and done.output


def import_llava(folder, dest, processor, *flags):
    pattern = f"images={folder}/pictures/{{image}}"
    chat = "--chat", "conversations", "--processor", processor, "--files", pattern
    return command("import", folder / "chats.json", dest, *chat, *flags)
