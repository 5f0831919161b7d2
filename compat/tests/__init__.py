"""Tests that each comparison catches a break, and lets an addition or a private change pass."""
