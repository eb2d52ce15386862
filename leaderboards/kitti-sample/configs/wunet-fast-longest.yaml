# It starts from the row wunet-fast-longer, and trains on thickest-weather.yaml.
extends: wunet-fast-long.yaml
name: wunet-fast
minutes: 32
batch_size: 8
lr: 8.0e-4
seed: 1  # other samples than the previous stages
