"""The HumanEvalPack benchmark."""
