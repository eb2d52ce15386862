"""Score a COCO results file with hotcoco, as its users do: python hotcoco_score.py LABELS.json RESULTS.json"""

import sys

from hotcoco import COCO, COCOeval

ground_truth = COCO(sys.argv[1])
evaluation = COCOeval(ground_truth, ground_truth.loadRes(sys.argv[2]), "bbox")
evaluation.evaluate()
evaluation.accumulate()
evaluation.summarize()
print(*evaluation.stats[:2])
