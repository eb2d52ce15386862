version: 1
description: Any source unmodified, with its own classes
conditions:
  clear: {}
training:
  clear: {}
