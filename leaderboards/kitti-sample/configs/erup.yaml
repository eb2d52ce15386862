extends: erup
preprocessor:
  settings: {he_start: false, encoder_norm: null}
frozen: ../../../weights/weatherbench_weights/kitti-adverse/yolov8n.safetensors
minutes: 15
steps: 2757  # the step count of 15 minutes on the processor of the other rows
