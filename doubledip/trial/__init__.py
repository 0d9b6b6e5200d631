"""One trial, with torch alone: train, smooth, attack, score."""
