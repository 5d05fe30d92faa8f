"""The pages of `tracker ui` and `tracker report`. They read views, and compute no metric."""
