"""Renders a scene with sunlight, shadows, surface texture, haze and sky."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.datasets.streets.geometry import Faces
from weatherbench.datasets.streets.light import Light
from weatherbench.datasets.streets.raster import NO_FACE, Raster, rasterize
from weatherbench.datasets.streets.scene import IMAGE_SIZE, SUPERSAMPLING_FACTOR, Scene
from weatherbench.ops.noise import NoiseMap, sample_cloud_noise
from weatherbench.structures.images import Image
from weatherbench.utils.jit import compile_kernel

# The shadow map is a grid on the ground plane.
SHADOW_MAP_MIN_X = -25.0
SHADOW_CELLS_PER_METER = 10.0
SHADOW_MAP_SHAPE = (700, 500)
TEXTURE_SIZE = 256
HALF_HAZE_DISTANCE = 420.0  # meters

Vector3 = tuple[float, float, float]


class Rendering(NamedTuple):
    """An RGB image and the face that is visible at each of its samples."""

    image: Image
    face_indices: NDArray[np.int32]  # per sample, into the concatenated faces of all objects; NO_FACE for the sky


def render_scene(scene: Scene) -> Rendering:
    """Render `scene` at `IMAGE_SIZE`."""
    faces = np.concatenate([scene_object.faces for scene_object in scene.objects])
    surfaces = np.concatenate([scene_object.surfaces for scene_object in scene.objects])
    raster = rasterize(
        scene.camera.project(faces), IMAGE_SIZE.height * SUPERSAMPLING_FACTOR, IMAGE_SIZE.width * SUPERSAMPLING_FACTOR
    )
    shadow_map = _build_shadow_map(faces[len(scene.objects[0].faces) :], scene.light)
    image = np.empty((IMAGE_SIZE.height, IMAGE_SIZE.width, 3), np.uint8)
    ray_matrix = np.linalg.inv(scene.camera.projection_matrix).astype(np.float64)
    noise = _build_noise_texture()
    _shade_pixels(raster, faces, surfaces, shadow_map, noise, ray_matrix, scene.camera.position, scene.light, image)
    return Rendering(image, raster.face_indices)


@cache
def _build_noise_texture() -> NoiseMap:
    """Return a tileable texture with values from −0.5 to 0.5."""
    return sample_cloud_noise(np.random.default_rng(0), TEXTURE_SIZE, TEXTURE_SIZE, -1.35) - 0.5


def _build_shadow_map(faces: Faces, light: Light) -> NDArray[np.float32]:
    """Return, for each ground cell, the height of the highest face between it and the sun."""
    x, y, z = light.direction
    sun_projection = SHADOW_CELLS_PER_METER * np.array([(1, 0, 0), (-x / y, -z / y, 0), (0, 1, 0)])
    projected = faces.reshape(-1, 3) @ sun_projection + (-SHADOW_MAP_MIN_X * SHADOW_CELLS_PER_METER, 0, 1)
    return rasterize(projected.reshape(faces.shape), *SHADOW_MAP_SHAPE, faces[..., 1].copy()).proximity


@compile_kernel
def _shade_pixels(
    raster: Raster,
    faces: Faces,
    surfaces: NDArray[np.float64],
    shadow_map: NDArray[np.float32],
    noise: NoiseMap,
    ray_matrix: NDArray[np.float64],
    origin: tuple[float, float, float],
    light: Light,
    image: Image,
) -> None:
    """Fill each pixel of `image` with the mean of its samples. Consecutive samples on one face are shaded once."""
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            red = green = blue = 0.0
            previous_index, color = NO_FACE - 1, (0.0, 0.0, 0.0)
            for sample in range(SUPERSAMPLING_FACTOR * SUPERSAMPLING_FACTOR):
                v, u = (
                    row * SUPERSAMPLING_FACTOR + sample // SUPERSAMPLING_FACTOR,
                    column * SUPERSAMPLING_FACTOR + sample % SUPERSAMPLING_FACTOR,
                )
                index = raster.face_indices[v, u]
                if index != previous_index:
                    x = (u + 0.5) * ray_matrix[0, 0] + (v + 0.5) * ray_matrix[1, 0] + ray_matrix[2, 0]
                    y = (u + 0.5) * ray_matrix[0, 1] + (v + 0.5) * ray_matrix[1, 1] + ray_matrix[2, 1]
                    z = (u + 0.5) * ray_matrix[0, 2] + (v + 0.5) * ray_matrix[1, 2] + ray_matrix[2, 2]
                    if index == NO_FACE:
                        color = _shade_sky(x, max(y, 0.0), noise, light)
                    else:
                        depth = 1 / np.float64(raster.proximity[v, u])
                        point = origin[0] + x * depth, origin[1] + y * depth, origin[2] + z * depth
                        normal = _compute_normal(faces, index, x, y, z)
                        color = _shade_surface(point, normal, surfaces, index, shadow_map, noise, light)
                    previous_index = index
                red, green, blue = red + color[0], green + color[1], blue + color[2]
            for channel, total in enumerate((red, green, blue)):
                image[row, column, channel] = int(255 * min(max(total / SUPERSAMPLING_FACTOR**2, 0.0), 1.0) + 0.5)


@compile_kernel
def _compute_normal(faces: Faces, index: int, x: float, y: float, z: float) -> Vector3:
    """Return the unit normal of face `index` that points against the ray direction (`x`, `y`, `z`)."""
    ax, bx = faces[index, 2, 0] - faces[index, 0, 0], faces[index, 3, 0] - faces[index, 1, 0]
    ay, by = faces[index, 2, 1] - faces[index, 0, 1], faces[index, 3, 1] - faces[index, 1, 1]
    az, bz = faces[index, 2, 2] - faces[index, 0, 2], faces[index, 3, 2] - faces[index, 1, 2]
    nx, ny, nz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    scale = (-1 if nx * x + ny * y + nz * z > 0 else 1) / math.sqrt(nx * nx + ny * ny + nz * nz)
    return nx * scale, ny * scale, nz * scale


@compile_kernel
def _shade_surface(
    point: Vector3,
    normal: Vector3,
    surfaces: NDArray[np.float64],
    index: int,
    shadow_map: NDArray[np.float32],
    noise: NoiseMap,
    light: Light,
) -> Vector3:
    (x, y, z), (nx, ny, nz), (sx, sy, sz) = point, normal, light.direction
    direct = max(nx * sx + ny * sy + nz * sz, 0.0)
    if direct > 0:
        shadow_bias = 0.04 + 0.16 * (1 - ny)  # prevents self-shadowing
        direct *= _compute_sun_visibility(
            x + shadow_bias * nx, y + shadow_bias * ny, z + shadow_bias * nz, shadow_map, light
        )
    ambient = 0.92 + 0.12 * ny - 0.06 * abs(nx) - 0.16 * (1 - ny) / (1 + 2 * max(y, 0.0))
    u, v = x + 0.6 * y, z + 0.8 * y
    grain = _sample_texture(noise, 9 * u, 5 * v) + _sample_texture(noise, 150 * v, 150 * u) * 14 / (14 + abs(z))
    albedo = 1 + surfaces[index, 3] * grain
    gloss, haze = surfaces[index, 4] * (0.7 + ny), abs(z) / (abs(z) + HALF_HAZE_DISTANCE)

    def shade_channel(channel: int) -> float:
        irradiance = ambient * light.ambient[channel] + direct * light.sun[channel]
        diffuse = albedo * surfaces[index, channel] * irradiance
        specular = gloss * (light.zenith[channel] + light.horizon[channel]) / 2
        return (1 - haze) * (diffuse + specular) + haze * light.horizon[channel]

    return shade_channel(0), shade_channel(1), shade_channel(2)


@compile_kernel
def _compute_sun_visibility(x: float, y: float, z: float, shadow_map: NDArray[np.float32], light: Light) -> float:
    """Return the unshadowed fraction at a point, interpolated bilinearly in `shadow_map`."""
    sx, sy, sz = light.direction
    u = (x - y * sx / sy - SHADOW_MAP_MIN_X) * SHADOW_CELLS_PER_METER - 0.5
    v = (z - y * sz / sy) * SHADOW_CELLS_PER_METER - 0.5
    if not (0 <= u < shadow_map.shape[1] - 1 and 0 <= v < shadow_map.shape[0] - 1):
        return 1.0
    i, j = int(v), int(u)
    upper = (j + 1 - u if shadow_map[i, j] < y else 0.0) + (u - j if shadow_map[i, j + 1] < y else 0.0)
    lower = (j + 1 - u if shadow_map[i + 1, j] < y else 0.0) + (u - j if shadow_map[i + 1, j + 1] < y else 0.0)
    return upper + (v - i) * (lower - upper)


@compile_kernel
def _shade_sky(x_slope: float, y_slope: float, noise: NoiseMap, light: Light) -> Vector3:
    """Return the sky color along a ray. Clouds lie on a horizontal plane, so they are foreshortened at the horizon."""
    cloud_distance = 1 / (y_slope + 0.16)
    density = _sample_texture(
        noise, light.cloud_offset + 38 * x_slope * cloud_distance, 7 * light.cloud_offset + 42 * cloud_distance
    )
    cloud = min(max(4.5 * density + 3 * (light.cloud_cover - 0.5), 0.0), 0.95) * min(14 * y_slope, 1.0)
    height = 1.35 * y_slope / (y_slope + 0.2)

    def shade_channel(channel: int) -> float:
        clear_sky = light.horizon[channel] + height * (light.zenith[channel] - light.horizon[channel])
        return clear_sky + cloud * (light.cloud[channel] - clear_sky)

    return shade_channel(0), shade_channel(1), shade_channel(2)


@compile_kernel
def _sample_texture(noise: NoiseMap, u: float, v: float) -> float:
    left, top = math.floor(u), math.floor(v)
    i, j, below, right = top % TEXTURE_SIZE, left % TEXTURE_SIZE, (top + 1) % TEXTURE_SIZE, (left + 1) % TEXTURE_SIZE
    upper = noise[i, j] + (u - left) * (noise[i, right] - noise[i, j])
    lower = noise[below, j] + (u - left) * (noise[below, right] - noise[below, j])
    return upper + (v - top) * (lower - upper)
