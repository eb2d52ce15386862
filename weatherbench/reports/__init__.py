"""Tables, charts and pages, built from run records."""
