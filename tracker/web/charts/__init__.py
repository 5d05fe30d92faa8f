"""Rows in, a figure in plotly's JSON out. No module here reads the database."""
