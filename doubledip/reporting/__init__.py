"""Result rows as tables, plots and one HTML report."""
