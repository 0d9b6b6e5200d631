"""MLflow as a view of the store. Only the driver writes to it."""
