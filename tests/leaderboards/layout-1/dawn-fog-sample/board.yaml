description: 201 of DAWN's 300 photographs of real fog, five classes. The rows are the small-scale runs of voc-adverse,
  which trained on no real fog. docs/findings.md says what they show.
budgets:
  YOLOv3, clear training: 2,000 steps of 16 clear images, on VOC2007's 2,724 trainval images of these classes, from an ImageNet ResNet-18
  every other row: 600 more steps of 8 images from that detector, end to end, two images in three degraded
  all rows: 288 pixels, in bfloat16 on two cores of an AMD EPYC (Zen 5), scored at the last step
labels:
  clear-training: YOLOv3, clear training
  fog-none: YOLOv3, fog augmentation
  fog-ia-yolo: IA-YOLO, fog augmentation
  fog-gdip: GDIP, fog augmentation
  fog-erup: ERUP, fog augmentation
  fog-erup-high-rate: ERUP, fog augmentation, 5× learning rate
  bpw-none: YOLOv3, BPW augmentation
  bpw-gdip: GDIP, BPW augmentation
  bpw-erup: ERUP, BPW augmentation
  bpw-erup-no-bpw: ERUP without its BPW filter, BPW augmentation
  bpw-erup-no-kbl: ERUP without its KBL filter, BPW augmentation
recipe: dawn-fog
version: 1
seed: 0
image_format: png
protocol: voc
classes: [bicycle, bus, car, motorbike, person]
images: {dawn-fog: 201}
fingerprint: 85c87eab9d7234d52d0c16aed48f2597d27e63d3678bec7fc0ef3e8f24fd22cd
