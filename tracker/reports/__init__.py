"""Answers put together from the views: one run, a comparison, a difference."""
