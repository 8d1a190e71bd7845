"""Results for a reader: tables, figures and the one-page report."""
