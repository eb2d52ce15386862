# The defaults for a user's network that learns through a detector.
extends: yolov3
weather: recipe
