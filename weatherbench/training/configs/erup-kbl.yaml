extends: erup
description: ERUP-YOLO with the KBL filter alone
preprocessor:
  settings: {bpw: false}
