"""Finds the step of the Feed that a Trainer has logged under some `global_step`."""

from dataclasses import replace
from typing import NamedTuple

from lancefeed._position.cursor import Cursor


class Landmark(NamedTuple):
    """Records where the Feed stood when the Trainer had done that many steps."""

    steps_done: int
    cursor: Cursor
    tells_earlier: bool = True  # whether the steps before it led there, one by one


def cursor_at(landmarks: list[Landmark], global_step: int) -> Cursor:
    """Returns the cursor of a logged step. The landmarks ascend. The first step is logged as 1."""
    earlier = [each for each in landmarks if each.steps_done < global_step]
    done, cursor, tells_earlier = earlier[-1] if earlier else landmarks[0]
    step = cursor.step + global_step - 1 - done
    if not (earlier or tells_earlier) or (step < 0 and (cursor.change or cursor.steps is None)):
        raise ValueError(
            f"the run was changed or restarted after step {global_step:,}: ask a Trainer that has "
            "the Feed and the checkpoint of that time"
        )
    if cursor.steps is None or 0 <= step < cursor.steps:
        return replace(cursor, step=step)
    whole = cursor.passes_later(0)
    epochs, step = divmod(step if step < 0 else step - cursor.steps, whole.steps or 1)
    return replace(whole.at_epoch(cursor.epoch + epochs + (epochs >= 0)), step=step)
