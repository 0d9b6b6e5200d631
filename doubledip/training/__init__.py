"""Stage 1: training what is not frozen."""
