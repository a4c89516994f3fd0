"""Terminal tables and HTML pages. Renders results, computes none."""
