"""Looking after a warehouse: deleting, checking and backing up."""
