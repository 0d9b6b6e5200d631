"""The parts of the `dp` defense: the accountant, the noise, a private head, and DP-SGD for a body."""
