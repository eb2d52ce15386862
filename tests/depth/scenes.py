"""A scene of known depth (a flat road, a vertical board and the sky), and its simulated lidar scan."""

import numpy as np

from tests import support

WIDTH, HEIGHT, FOCAL_LENGTH, HORIZON, CAMERA_HEIGHT = 320, 120, 200.0, 50.0, 1.5
BOARD = slice(10, 71), slice(200, 260)  # extends far above the lidar's highest beam
BOARD_DEPTH = 15.0
CALIBRATION = f"""P2: {FOCAL_LENGTH} 0 160 0 0 {FOCAL_LENGTH} {HORIZON} 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0
"""


def render_street():
    """Return the RGB image and its depth along the optical axis."""
    rows = np.arange(HEIGHT)[:, None] + np.zeros(WIDTH)
    depth = np.where(rows > HORIZON, FOCAL_LENGTH * CAMERA_HEIGHT / np.maximum(rows - HORIZON, 1), np.inf)
    image = np.where(np.isinf(depth)[..., None], (200, 220, 255), (70, 70, 70)).astype(np.uint8)
    depth[BOARD], image[BOARD] = BOARD_DEPTH, support.CLASS_COLORS["Car"]
    return image, depth


def compute_distances():
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    return render_street()[1] * np.sqrt(
        1 + ((columns - 160) / FOCAL_LENGTH) ** 2 + ((rows - HORIZON) / FOCAL_LENGTH) ** 2
    )


def simulate_scan():
    """Sample every fourth row from just above the horizon, up to 80 m. The axes are forward, left and up."""
    rows, columns = np.mgrid[42:HEIGHT:4, 0:WIDTH:2].reshape(2, -1)
    z = render_street()[1][rows, columns]
    rows, columns, z = (values[z < 80] for values in (rows, columns, z))
    points = np.column_stack([z, (160 - columns) * z / FOCAL_LENGTH, (HORIZON - rows) * z / FOCAL_LENGTH, 0 * z])
    return np.vstack([points, points * (-1, 1, 1, 1)]).astype("<f4").tobytes()  # mirrored behind the camera


def write_source(root, frame_count=3, scan_count=2):
    for index in range(frame_count):
        image = render_street()[0]
        image[-1, 0] = index
        support.save_image(root / f"training/image_2/{index:06d}.png", image)
        support.write_text(
            root / f"training/label_2/{index:06d}.txt", support.format_kitti_line("Car", (200, 10, 260, 71))
        )
        support.write_text(root / f"training/calib/{index:06d}.txt", CALIBRATION)
    (root / "training/velodyne").mkdir()
    for index in range(scan_count):
        (root / f"training/velodyne/{index:06d}.bin").write_bytes(simulate_scan())
    return root
