"""Writing runs out as files for other programs."""
