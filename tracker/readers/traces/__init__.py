"""Per-rank traces. All but Primus's are Chrome trace events, which `events.py` reads."""
