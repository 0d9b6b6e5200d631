"""What outlives a process: the content-addressed store, the workspace round it, and leases."""
