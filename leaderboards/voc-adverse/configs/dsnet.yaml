extends: plain.yaml
description: The same, with DSNet's restoration loss
restoration_loss_weight: 100
