"""A protected model outside the sweep: its folder, and how it answers."""
