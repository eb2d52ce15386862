"""Writes a recipe's `duplicates` file: the images of a source that are copies, crops or mirror images of each other.

    python -m tools.find_duplicates DAWN_DIRECTORY recipes/dawn-duplicates.csv

Thumbnails nominate candidate pairs. A pair is accepted if its thumbnails nearly coincide or its ORB keypoints agree.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from weatherbench.datasets.discovery import find_source

CANDIDATES_PER_IMAGE = 4
MIN_COPY_SIMILARITY = 0.8  # cosine similarity of thumbnail gradients; unrelated images of dense fog reach 0.71
MIN_INLIER_COUNT = 25
KEYPOINT_IMAGE_WIDTH = 480

Keypoints = tuple[NDArray[np.float32], NDArray[np.uint8]]  # positions and descriptors


def compute_gradients(image: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the gradients of a 32 × 32 thumbnail of the gray `image`, as a unit vector."""
    thumbnail = cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA).astype(np.float64)
    gradients = np.concatenate([np.diff(thumbnail, axis=axis).ravel() for axis in (0, 1)])
    return gradients / np.linalg.norm(gradients)


def detect_keypoints(image: NDArray[np.uint8]) -> Keypoints:
    """Return the ORB keypoints of the gray `image`, after raising its contrast."""
    keypoints, descriptors = cv2.ORB.create(300).detectAndCompute(cv2.createCLAHE(3.0).apply(image), None)
    return np.array([keypoint.pt for keypoint in keypoints], np.float32), np.asarray(descriptors)


def count_inliers(first: Keypoints, second: Keypoints) -> int:
    """Return the number of matching keypoints that one similarity transform explains."""
    if min(len(first[0]), len(second[0])) < MIN_INLIER_COUNT:
        return 0
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first[1], second[1])
    if len(matches) < MIN_INLIER_COUNT:
        return 0
    first_indices, second_indices = np.array([(match.queryIdx, match.trainIdx) for match in matches]).T
    _, inliers = cv2.estimateAffinePartial2D(first[0][first_indices], second[0][second_indices], maxIters=300)
    return int(inliers.sum())


def find_originals(images: list[NDArray[np.uint8]]) -> NDArray[np.int64]:
    """Return, for each of the gray `images`, the lowest index among its direct and indirect copies."""
    gradients = np.array([compute_gradients(image) for image in images])
    keypoints = [detect_keypoints(image) for image in images]
    originals = np.arange(len(images))
    for index, image in enumerate(images):
        for variant in (image, cv2.flip(image, 1)):
            similarities = gradients @ compute_gradients(variant)
            similarities[index] = -1
            variant_keypoints = keypoints[index] if variant is image else detect_keypoints(variant)
            for candidate in np.argsort(-similarities)[:CANDIDATES_PER_IMAGE]:
                if (
                    similarities[candidate] >= MIN_COPY_SIMILARITY
                    or count_inliers(variant_keypoints, keypoints[candidate]) >= MIN_INLIER_COUNT
                ):
                    lower, higher = sorted(originals[[index, candidate]])
                    originals[originals == higher] = lower
    return originals


def read_gray_image(path: Path) -> NDArray[np.uint8]:
    """Return the image at `path` in gray, `KEYPOINT_IMAGE_WIDTH` pixels wide."""
    image = np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))
    scale = KEYPOINT_IMAGE_WIDTH / image.shape[1]
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.uint8)


def main() -> None:
    """Write the id of each image that has a copy, with the first id among its copies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    paths = {entry.id: entry.image for entry in find_source(arguments.source).splits["test"]() if entry.image}
    ids = sorted(paths)
    originals = find_originals([read_gray_image(paths[image_id]) for image_id in ids])
    has_copy = np.bincount(originals)[originals] > 1
    rows = [f"{ids[index]},{ids[originals[index]]}\n" for index in np.flatnonzero(has_copy)]
    arguments.output_path.write_text("id,original\n" + "".join(rows))


if __name__ == "__main__":
    main()
