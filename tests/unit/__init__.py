"""Tests that start no Ray."""
