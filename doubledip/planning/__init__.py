"""From a sweep file to the work that is left, without importing torch, Ray or MLflow."""
