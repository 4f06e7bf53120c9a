"""Tests of what tune_resume assumes about the installed Ray. They start no cluster."""
