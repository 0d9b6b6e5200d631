"""Auditing a model that was trained elsewhere. It needs no Ray."""
