"""Ways of training that leak less, one to a file. `base` is their interface, and `registry` lists them."""
