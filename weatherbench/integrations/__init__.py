"""Weather as an augmentation in other libraries. Each module imports its library."""
