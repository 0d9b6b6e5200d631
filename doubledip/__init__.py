"""Measure and limit what a small image classifier reveals about its training set."""
