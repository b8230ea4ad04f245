"""Errors, messages, atomic files and threads."""
