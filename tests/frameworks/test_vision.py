"""From chats with images to the right loss of a vision-language model."""

import shutil

import pytest

from support.processes import run_program
from support.ranks import last_lines


def test_each_kind_of_model_has_the_loss_of_the_chats_one_by_one(tmp_path):
    kinds = "smolvlm", "qwen", "llava", "gemma"
    run_program("frameworks/vision_losses", tmp_path, *kinds, framework="transformers")


def test_other_forms_give_the_same_and_mistakes_raise_before_a_step(tmp_path):
    run_program("frameworks/vision_mistakes", tmp_path, framework="transformers")


def test_a_rank_without_an_image_keeps_in_step_and_the_run_goes_on_with_one(tmp_path):
    (expected,) = last_lines(1, "frameworks/vision_ranks", tmp_path, "alone")
    both = last_lines(2, "frameworks/vision_ranks", tmp_path, "run")[0]
    for later in [
        *tmp_path.glob("run/rows/checkpoint-[56]"),
        *tmp_path.glob("run/packs/checkpoint-[2-9]"),
    ]:
        shutil.rmtree(later)
    (resumed,) = last_lines(1, "frameworks/vision_ranks", tmp_path, "run")
    for found in (both, resumed):
        assert found == {name: pytest.approx(each, rel=2e-3) for name, each in expected.items()}
