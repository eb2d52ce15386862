# The rows of this board: the demo's packaged weights. docs/leaderboards.md gives the command.
suites:
  streets-adverse: {board: .}
methods:
  yolov3: {weights: ../../weatherbench/weights/streets-adverse/yolov3.safetensors}
  wunet: {weights: ../../weatherbench/weights/streets-adverse/wunet.safetensors}
  erup: {weights: ../../weatherbench/weights/streets-adverse/erup.safetensors}
  gdip: {weights: ../../weatherbench/weights/streets-adverse/gdip.safetensors}
