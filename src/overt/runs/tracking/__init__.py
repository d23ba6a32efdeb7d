"""Logs a run's scores and settings to Weights & Biases, MLflow or TensorBoard."""
