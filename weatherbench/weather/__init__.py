"""Effects: pure functions of an image, a severity and a seed."""
