"""Runs every point of a spec, here or over SSH, and stores what each run leaves behind."""
