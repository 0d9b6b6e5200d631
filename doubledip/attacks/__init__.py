"""Membership-inference attacks, one to a file. `base` is their interface, and `registry` lists them."""
