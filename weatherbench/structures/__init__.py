"""The data types that packages exchange. Images are RGB, boxes are xyxy in source pixels, classes go by name."""
