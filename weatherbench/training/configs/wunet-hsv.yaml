extends: wunet
description: WUNet in HSV
preprocessor:
  settings: {colour: hsv}
