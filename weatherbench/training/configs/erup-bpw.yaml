extends: erup
description: ERUP-YOLO with the BPW filter alone
preprocessor:
  settings: {kbl: false}
