"""Plot data for the status page and reports."""
