# The rows of this board. docs/leaderboards.md gives the command.
size: cpu
inference:
  conf: 0.01  # as in GDIP's evaluator, whose settings ERUP's paper follows
  precision: float32
suites:
  voc-adverse: {source: "${VOC2007}", suite: voc-adverse, board: .}
methods:
  # The packaged weights, from ../../weights/configs/voc.
  Packaged YOLOv3: &packaged
    weights: ../../weights/weatherbench_weights/voc/yolov3.safetensors
    group: Packaged
  Stretch + packaged YOLOv3: {<<: *packaged, preprocessor: stretch}
  ERUP + packaged YOLOv3: {<<: *packaged, weights: ../../weights/weatherbench_weights/voc/erup.safetensors}
  GDIP + packaged YOLOv3: {<<: *packaged, weights: ../../weights/weatherbench_weights/voc/gdip.safetensors}
  MGDIP + packaged YOLOv3: {<<: *packaged, weights: ../../weights/weatherbench_weights/voc/mgdip.safetensors}
  IA-YOLO + packaged YOLOv3: {<<: *packaged, weights: ../../weights/weatherbench_weights/voc/ia-yolo.safetensors}
  Zero-DCE + packaged YOLOv3: &published
    <<: *packaged
    preprocessor: "zero-dce:${WEIGHTS}/zero-dce.pth"
    inference: {preprocessor_size: detector}
    group: Published
  GridDehazeNet + packaged YOLOv3: {<<: *published, preprocessor: "griddehazenet:${WEIGHTS}/griddehazenet-outdoor.pth"}
  # The packaged detector, fine-tuned for equal steps.
  fine-tuned: {train: configs/plain.yaml, group: Fine-tuned}
  erup: {train: configs/erup.yaml, seeds: [0, 1, 2], group: Fine-tuned}
  dayolo: {train: configs/dayolo.yaml, group: Fine-tuned}
  dsnet: {train: configs/dsnet.yaml, group: Fine-tuned}
