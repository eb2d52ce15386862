description: The 2,734 VOC2007 test images of five classes, clear and in IA-YOLO's fog and low light. Every row starts from
  the packaged YOLOv3, on a ResNet-18. It is frozen behind a preprocessor, or fine-tuned. docs/findings.md says what they show.
budgets:
  Packaged YOLOv3: 3,400 steps of 16 clear images of VOC2007 and VOC2012 trainval, ten classes; scored at 352 pixels
  a filter + packaged YOLOv3: 500 steps of 8 images in front of that frozen detector, two images in three degraded
  fine-tuned rows: 200 steps of 8 images of VOC2007 trainval from that detector, two in three degraded (for DAYOLO half, without labels); scored at the last step
labels:
  fine-tuned: YOLOv3, fine-tuned
  erup: ERUP, fine-tuned end to end
  dayolo: DAYOLO, fine-tuned
  dsnet: DSNet, fine-tuned
recipe: voc-adverse
version: 1
seed: 0
image_format: jpg
protocol: voc
classes: [bicycle, bus, car, motorbike, person]
images: {clear: 2734, foggy: 2734, dark: 2734}
fingerprint: a21fc5537f5dfba3f2a3ed1db094661c34d5d51951d64224a63e62d4ee7e170c
