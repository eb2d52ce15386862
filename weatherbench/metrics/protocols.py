"""The scoring rules that a record stores. `weatherbench.registry.protocols` defines the protocols."""

from msgspec import Struct
from msgspec.structs import replace

from weatherbench.errors import UserError, get_by_name
from weatherbench.registry.protocols import PROTOCOLS, ProtocolEntry


class ScoringProtocol(Struct, frozen=True, kw_only=True):
    """A protocol with the settings of one run."""

    name: str
    matching: str
    iou: float | None = 0.5  # None if each class has its own threshold
    recall_points: int | None  # None integrates over all recalls
    keeps_difficult: bool = True  # True ignores detections on difficult boxes; False deletes those boxes
    score_floor: float | None = None  # detections with a score at or below this threshold are dropped
    max_detections_per_class: int | None = None  # in one image; set only if the entry's cap was raised

    def __post_init__(self) -> None:
        _find_entry(self.name, self.matching)  # rejects a record with an unknown matcher when it is decoded

    @property
    def entry(self) -> ProtocolEntry:
        """The registry entry that holds this protocol's matcher and metrics."""
        return _find_entry(self.name, self.matching)

    @property
    def metric(self) -> str:
        """The label of the primary metric, which a record stores as `map50`."""
        return self.entry.primary_metric.format(iou_percent=100 * (self.iou or 0))

    @property
    def primary_variant(self) -> str:
        """The key in the result of `match_predictions` from which the primary metric is computed."""
        return self.entry.primary_variant.format(iou=self.iou)


def find_protocol(name: str, iou: float | None = None) -> ScoringProtocol:
    """Return the protocol `name`, with the IoU threshold `iou` in place of its own if that is given."""
    entry = get_by_name("protocol", name, PROTOCOLS)
    if iou is not None and not 0 < iou < 1:
        raise UserError(f"iou must be between 0 and 1, got {iou}.")
    protocol = ScoringProtocol(
        name=name,
        matching=entry.matching,
        iou=entry.iou,
        recall_points=entry.recall_points,
        keeps_difficult=entry.keeps_difficult,
        score_floor=entry.score_threshold,
    )
    return protocol if iou is None else replace(protocol, iou=iou)


def _find_entry(name: str, matching: str) -> ProtocolEntry:
    """Return the entry `name`. A stored protocol that this version lacks gets an entry with the same `matching`."""
    for entry in (PROTOCOLS.get(name), *PROTOCOLS.values()):
        if entry is not None and entry.matching == matching:
            return entry
    raise ValueError(f"Unknown matching {matching!r}")
