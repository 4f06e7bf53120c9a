"""Tests that run real programs on a real Ray."""
