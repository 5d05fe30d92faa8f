"""Telling people of the new rows of a query, through a command or a webhook."""
