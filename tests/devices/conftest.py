import sys
from pathlib import Path

# These tests share their trials with the script for real GPUs.
sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
