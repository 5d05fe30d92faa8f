"""What teams recorded before Tracker: MLflow stores, W&B folders and tables of runs."""
