"""Training logs: parameters, metrics, epochs, phases and steps."""
