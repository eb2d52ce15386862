extends: wunet-crops
description: WUNet in HSV, on eight crops of each image
preprocessor:
  settings: {colour: hsv}
