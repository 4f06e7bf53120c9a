"""Plug-ins, found by listing this package."""
