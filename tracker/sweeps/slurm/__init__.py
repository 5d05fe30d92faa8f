"""Runs as Slurm jobs, submitted from this machine or through a login node."""
