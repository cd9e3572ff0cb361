"""The `paan predict` job: from files to masks, overlays and findings."""
