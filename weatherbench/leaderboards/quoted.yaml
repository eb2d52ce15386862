ERUP-YOLO:
  title: "ERUP-YOLO: Enhancing Object Detection Robustness for Adverse Weather Condition by Unified Image-Adaptive Processing"
  tables:
    - caption: Table 1, mAP50 in fog, five classes.
      text_column_count: 2
      rows:
        - method     | augmentation | V_n_ts | V_f_ts | RTTS
        - YOLOv3     | fog          | 64.13  | 63.40  | 30.80
        - MSBDN      | -            | -      | 57.38  | 30.20
        - GridDehaze | -            | -      | 58.23  | 31.42
        - DAYOLO     | fog          | 56.51  | 55.11  | 29.93
        - DSNet      | fog          | 53.29  | 67.40  | 28.91
        - IA-YOLO    | fog          | 73.23  | 72.03  | 37.08
        - GDIP-YOLO  | fog          | 73.70  | 71.92  | 42.42
        - MGDIP-YOLO | fog          | 75.36  | 73.37  | 42.84
        - ERUP-YOLO  | BPW          | 77.89  | 74.09  | 49.81
    - caption: Table 2, mAP50 in low light, ten classes.
      text_column_count: 2
      rows:
        - method     | augmentation | V_n_ts | V_d_ts | ExDark
        - YOLOv3     | gamma        | 65.33  | 52.28  | 37.03
        - ZeroDCE    | -            | -      | 33.57  | 34.41
        - DAYOLO     | gamma        | 41.68  | 21.53  | 18.15
        - DSNet      | gamma        | 64.08  | 43.75  | 36.97
        - IA-YOLO    | gamma        | 70.02  | 59.40  | 40.37
        - GDIP-YOLO  | gamma        | 63.23  | 57.85  | 42.56
        - MGDIP-YOLO | gamma        | 62.86  | 57.91  | 40.96
        - ERUP-YOLO  | BPW          | 68.62  | 59.81  | 48.43
    - caption: Table 3, mAP50 with every model trained alike on BPW augmentation, five classes.
      text_column_count: 1
      rows:
        - method    | VOC   | ExDark | RTTS  | DAWN sand | DAWN rain | DAWN fog | DAWN snow
        - YOLOv3    | 76.38 | 47.95  | 49.01 | 31.18     | 31.35     | 32.26    | 48.82
        - GDIP-YOLO | 76.65 | 47.07  | 47.81 | 29.82     | 29.96     | 31.66    | 59.03
        - ERUP-YOLO | 77.89 | 49.54  | 49.81 | 27.82     | 32.00     | 32.55    | 59.82
  protocol:
    - "Protocol: YOLOv3 at 448×448, trained on VOC 2007 and 2012 trainval for 80 epochs with SGD, in batches of 6. A match
      needs an IoU of 0.5. The paper states no score floor, NMS threshold, rule for difficult boxes or way to integrate AP."
    - V_n_ts is the VOC 2007 test set. V_f_ts is the same in drawn fog, and V_d_ts darkened by a random gamma. RTTS, ExDark
      and DAWN are photographed in real weather.
    - In Tables 1 and 2 the rows differ in their augmentation as well as their filters. Only Table 3 compares like with
      like, and there ERUP-YOLO leads YOLOv3 on RTTS by 0.8 points, against 19.0 in Table 1.

WUNet:
  title: "Robust ADAS: Enhancing Robustness of Machine Learning-based Advanced Driver Assistance Systems for Adverse Weather"
  tables:
    - caption: the mAP50 of YOLOv8n that the paper's text states, in percent.
      text_column_count: 2
      rows:
        - preprocessor         | images                      | mAP50
        - none                 | extreme fog                 | 4
        - WUNet, RGB           | extreme fog                 | 70
        - WUNet's RGB variants | mean of the ten test sets   | 76
        - WUNet's HSV variants | mean of the ten test sets   | 67
    - caption: the differences in MSE that the paper's text states.
      text_column_count: 2
      rows:
        - variant               | against                      | MSE is better by
        - RGB                   | HSV                          | at least 40%
        - RGB, trained on crops | RGB, trained on whole images | 15%
  protocol:
    - "Protocol: KITTI in Dist-YOLO's split, with 6,699 training and 782 test frames. The ten test sets are the clear frames
      and imgaug's fog, rain and snow at three levels, whose settings the paper does not give."
    - Ultralytics' YOLOv8n was trained on the clear frames. Each WUNet was trained for 200 epochs at 640×200, or on crops of
      160×100, and the one that did best on the test set was kept.
    - The paper names neither the classes that it averages nor its rules of scoring beyond an IoU of 0.5.
