# It starts from the row wunet-fast-long, and trains on heavy-streaks.yaml.
extends: wunet-fast-long.yaml
name: wunet-fast
minutes: 28
lr: 1.0e-3
