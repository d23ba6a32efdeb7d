"""The PyTorch backend. Importing this package does not import torch; its modules do."""
