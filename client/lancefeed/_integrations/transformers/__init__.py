"""`lancefeed.Trainer`, for transformers and TRL."""
