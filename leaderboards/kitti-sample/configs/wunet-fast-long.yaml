# It starts from the row wunet-fast, and trains on thick-weather.yaml.
extends: wunet-fast.yaml
name: wunet-fast
minutes: 40
batch_size: 6
lr: 1.5e-3
