"""Train, evaluate and release one model, with torch alone. Sweeps, `audit` and `protect` all call these."""
