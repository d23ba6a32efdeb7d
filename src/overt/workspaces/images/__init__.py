"""Pulls images, and keeps them unpacked within a budget."""
