extends: wunet
description: WUNet on eight crops of each image
preprocessor:
  settings: {crops: [4, 2]}
paper:
  batch_size: 20  # 160 crops
