"""What settings are made of: typed objects, the YAML they are read from, and the hashes that name work."""
