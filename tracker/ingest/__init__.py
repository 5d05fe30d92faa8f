"""From files to runs: find, stage, group, assemble, commit."""
