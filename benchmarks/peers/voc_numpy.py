"""IA-YOLO's fog and gamma in NumPy, saved by OpenCV, on every core: voc_numpy.py LIST OUT

LIST has a line for each image: its beta, its gamma and its path.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np


def write_degraded_images(line: str) -> None:
    beta, gamma, path = line.split(maxsplit=2)
    image = cv2.imread(path) / 255
    height, width = image.shape[:2]
    y, x = np.ogrid[:height, :width]
    depth = np.sqrt(max(height, width)) - 0.04 * np.sqrt((y - height // 2) ** 2 + (x - width // 2) ** 2)
    transmission = np.exp(-float(beta) * depth)[..., None]
    for name, result in (("foggy", image * transmission + 0.5 * (1 - transmission)), ("dark", image ** float(gamma))):
        cv2.imwrite(f"{sys.argv[2]}/{name}-{Path(path).name}", np.clip(result * 255, 0, 255).astype(np.uint8))


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir()
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_degraded_images, Path(sys.argv[1]).read_text().splitlines(), chunksize=16))
