"""The general path: padded batches through transformers' `generate`."""
