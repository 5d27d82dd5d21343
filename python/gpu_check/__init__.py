"""Parity and speed on a CUDA GPU, from a bundle that needs only PyTorch and transformers."""
