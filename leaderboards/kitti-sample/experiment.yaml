# The rows of this board. docs/leaderboards.md gives the command. The time budgets assume --device cpu.
size: cpu
detector: ../../weights/weatherbench_weights/kitti-adverse/yolov8n.safetensors
suites:
  kitti-sample: {suite: kitti-adverse, source: "${KITTI_SAMPLE}", board: .}
methods:
  none: {}
  clahe: {preprocessor: clahe}
  dark-channel: {preprocessor: dark-channel}
  zero-dce: {preprocessor: "zero-dce:${WEIGHTS}/zero-dce.pth"}
  erup: {train: configs/erup.yaml, package: true}
  gdip: {train: configs/gdip.yaml, package: true}
  ia-yolo: {train: configs/ia-yolo.yaml}
  mgdip: {train: configs/mgdip.yaml}
  wunet: {train: configs/wunet.yaml, seeds: [0, 1, 2], package: true}
  wunet-hsv: {train: configs/wunet-hsv.yaml}
  wunet-crops: {train: configs/wunet-crops.yaml}
  wunet-hsv-crops: {train: configs/wunet-hsv-crops.yaml}
  wunet-fast: {train: configs/wunet-fast.yaml}
  wunet-fast-long:
    train: configs/wunet-fast-long.yaml
    config: {init: "method:wunet-fast"}
    train_data: {suite: configs/thick-weather.yaml, source: "${KITTI_SAMPLE}"}
  wunet-fast-longer:
    train: configs/wunet-fast-longer.yaml
    config: {init: "method:wunet-fast-long"}
    train_data: {suite: configs/heavy-streaks.yaml, source: "${KITTI_SAMPLE}"}
  wunet-fast-longest:
    train: configs/wunet-fast-longest.yaml
    config: {init: "method:wunet-fast-longer"}
    train_data: {suite: configs/thickest-weather.yaml, source: "${KITTI_SAMPLE}"}
    package: true
  yolov8n-weather: {train: configs/yolov8n-weather.yaml}
