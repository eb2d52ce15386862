"""Packages the reference YOLOv8n, which Ultralytics trained, with its training frames and licenses."""

from pathlib import Path

import click
from msgspec.structs import replace

import weatherbench
from weatherbench.methods.checkpoints import Checkpoint, CheckpointComponent, write_checkpoint
from weatherbench.methods.external_weights import read_ultralytics_checkpoint
from weatherbench.methods.provenance import Provenance
from weatherbench.registry.datasets import get_dataset_entry

DEFAULT_OUTPUT_PATH = Path(__file__).parents[1] / "weights/weatherbench_weights/kitti-adverse/yolov8n.safetensors"


@click.command(help=__doc__)
@click.argument("file", metavar="FILE.pt")
@click.option("--source", required=True, help="The KITTI sample, on whose training split it was trained.")
@click.option(
    "--out", type=click.Path(path_type=Path), default=DEFAULT_OUTPUT_PATH, help="[default: the packaged file]"
)
def main(file: str, source: str, out: Path) -> None:
    frames = weatherbench.open_suite("kitti-adverse", source, split="train").plan.frames_of("clear")
    detector = read_ultralytics_checkpoint(file).detector
    assert detector
    provenance = Provenance(
        trained_on=f"{len(frames):,} training images of kitti-adverse",
        keys=tuple(sorted(key for frame in frames for key in frame.keys)),
        complete=True,
        licences=(*detector.metadata.origin.licences, get_dataset_entry("kitti").license),
    )
    training = {"size": "cpu", "trainer": "Ultralytics 8.4.190", "weather": "none", "epochs": 40, "device": "cpu"}
    metadata = replace(detector.metadata, name="yolov8n", origin=provenance, training=training)
    write_checkpoint(out, Checkpoint(metadata.name, detector=CheckpointComponent(detector.module, metadata)), half=True)


if __name__ == "__main__":
    main()
