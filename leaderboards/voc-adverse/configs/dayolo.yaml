extends: plain.yaml
description: The same, with DAYOLO's domain loss in place of labels for the images with weather
domain_loss_weight: 10
