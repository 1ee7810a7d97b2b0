"""`--chat`: conversations as `input_ids`, with `labels` for the assistant's turns alone."""
