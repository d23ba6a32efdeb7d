"""Inference servers: one small dialect for each, behind one backend."""
