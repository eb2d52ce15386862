# The settings of every fine-tuned row.
extends: yolov3
description: The packaged base detector, fine-tuned on fog and gamma
init: ../../../weights/weatherbench_weights/voc/yolov3.safetensors
frozen_layers: [backbone.model.conv1, backbone.model.bn1]
frozen_batch_norm: true  # statistics from 224-pixel batches cost 9 points on validation images at 352
weather: recipe
multiscale_sizes: [224]
crop: 0.8
steps: 200
lr: 3.0e-5
ema_decay: 0.98
max_val_images: 50
val_count: 1  # the last step's weights are kept
