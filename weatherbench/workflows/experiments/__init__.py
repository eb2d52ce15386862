"""`experiment`: trains and evaluates the methods of one YAML file, and writes their table."""
