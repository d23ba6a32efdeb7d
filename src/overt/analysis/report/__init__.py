"""Self-contained HTML pages for a run and for a comparison."""
