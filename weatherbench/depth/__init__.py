"""Per-pixel distance from lidar, depth maps or a model. It never depends on the labels."""
