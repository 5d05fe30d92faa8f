"""The places where runs appear, as a tracker.toml lists them, and one pass over each."""
