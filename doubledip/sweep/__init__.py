"""A sweep file, its inputs, its trials, and what the store lacks. It imports no torch, Ray or MLflow."""
