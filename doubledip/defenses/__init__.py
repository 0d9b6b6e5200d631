"""Ways of training that leak less."""
