"""Deleting what no sweep needs, and everything that came from images that have been withdrawn."""
