# The rows of this board. docs/leaderboards.md gives the command.
detector: "onnx:${WEIGHTS}/yolox-nano.onnx"
suites:
  bdd-weather: {suite: bdd-weather, source: "${BDD100K}", board: .}
methods:
  YOLOX-nano: {group: Baseline}
  CLAHE + YOLOX-nano: {preprocessor: clahe, group: Classical}
  Stretch + YOLOX-nano: {preprocessor: stretch, group: Classical}
  Dark channel + YOLOX-nano: {preprocessor: dark-channel, group: Classical}
  Clearview + YOLOX-nano: {preprocessor: ../../weights/weatherbench_weights/general/clearview.safetensors, group: Trained on VOC}
  WUNet + YOLOX-nano: {preprocessor: ../../weights/weatherbench_weights/kitti-adverse/wunet.safetensors, group: Trained on KITTI}
  WUNet-fast + YOLOX-nano: {preprocessor: ../../weights/weatherbench_weights/kitti-adverse/wunet-fast.safetensors, group: Trained on KITTI}
  ERUP + YOLOX-nano: {preprocessor: ../../weights/weatherbench_weights/kitti-adverse/erup.safetensors, group: Trained on KITTI}
  GDIP + YOLOX-nano: {preprocessor: ../../weights/weatherbench_weights/kitti-adverse/gdip.safetensors, group: Trained on KITTI}
  Zero-DCE + YOLOX-nano:
    preprocessor: "zero-dce:${WEIGHTS}/zero-dce.pth"
    inference: {preprocessor_size: detector}
    group: Published
  Zero-DCE++ + YOLOX-nano: {preprocessor: "zero-dce-plus:${WEIGHTS}/zero-dce-plus.pth", group: Published}
  SCI + YOLOX-nano: {preprocessor: "sci:${WEIGHTS}/sci-medium.pt", group: Published}
  GridDehazeNet + YOLOX-nano: {preprocessor: "griddehazenet:${WEIGHTS}/griddehazenet-outdoor.pth", group: Published}
  PReNet + YOLOX-nano: {preprocessor: "prenet:${WEIGHTS}/prenet-rain100h.pth", group: Published}
