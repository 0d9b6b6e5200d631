"""Backbones, their weights, and networks cut into a frozen trunk and a trained tail."""
