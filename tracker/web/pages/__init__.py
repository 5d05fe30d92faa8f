"""Each module turns rows of the views into a page. Templates decide how it looks."""
