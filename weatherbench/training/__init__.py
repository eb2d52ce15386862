"""One trainer for every method, driven by configs."""
