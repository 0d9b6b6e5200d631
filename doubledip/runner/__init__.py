"""Running a plan on Ray Tune."""
