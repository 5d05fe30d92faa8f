"""Hardware monitors and I/O tracers, which give `device_samples` and `io_calls`."""
