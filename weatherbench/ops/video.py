"""Reads and writes video files frame by frame, with PyAV, which the extra `video` installs."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import ColorRange, Colorspace

from weatherbench.errors import UserError
from weatherbench.structures.images import Image, Size

DEFAULT_FRAME_RATE = Fraction(25)
MAX_MISSING_SECONDS = 1.0  # by which the packets may end before the duration in the header
TIME_BASE = Fraction(1, 90_000)
# Rate control (`crf`) or the next preset would each make encoding about 1.7 times as slow.
ENCODER_OPTIONS = {"preset": "ultrafast", "qp": "23"}
FORMATS_WITHOUT_PTS = ("avi", "asf")  # FFmpeg guesses their presentation times, out of order if there are B-frames


class DecodedFrame(NamedTuple):
    """A frame of a video, before the conversion of its pixels."""

    frame: av.VideoFrame
    seconds: float  # since the first frame
    matrix: tuple[int, ...]  # a, b, c and d of the display matrix, which maps (x, y) to (ax + cy, bx + dy)

    @property
    def is_transposed(self) -> bool:
        """Whether a player swaps its width and height."""
        return abs(self.matrix[1]) > abs(self.matrix[0])

    @property
    def size(self) -> Size:
        """Its upright size."""
        width, height = self.frame.width, self.frame.height
        return Size(height, width) if self.is_transposed else Size(width, height)

    def convert_to_image(self) -> Image:
        """Return its pixels as upright RGB. Any thread may call this."""
        image: np.ndarray = self.frame.to_ndarray(format="rgb24", threads=1)
        a, b, c, d = self.matrix
        x_factor, y_factor = (c, b) if self.is_transposed else (a, d)
        if self.is_transposed:
            image = cv2.transpose(image)
        if x_factor < 0:
            image = cv2.flip(image, 1)
        if y_factor < 0:
            image = cv2.flip(image, 0)
        return np.ascontiguousarray(image, np.uint8)


class VideoReader:
    """The main video stream of the file at `path`. Call `close` afterwards.

    Attributes:
        frame_rate: The average number of frames per second.
        estimated_frame_count: From the header; 0 if unknown.
        pixel_aspect_ratio: The width of an upright pixel over its height. It is final after the first frame.
        damage: After `iterate_frames`, a description of the first sign of truncation or corruption, or None.
    """

    def __init__(self, path: Path) -> None:
        try:
            # FFmpeg would read a relative name that contains a colon as a URL.
            self._container = av.open(str(path.absolute()))
        except av.FFmpegError as error:
            raise UserError(f"{path} is truncated, damaged or not a video ({error.strerror}). Replace it.") from error
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.cctx is None:
            self.close()
            raise UserError(f"{path} has no video stream that FFmpeg can decode.")
        self._path, self._stream = path, stream
        self._duration = (self._container.duration or 0) / av.time_base
        self.frame_rate = _convert_to_fraction(stream.average_rate or stream.guessed_rate) or DEFAULT_FRAME_RATE
        self.estimated_frame_count = stream.frames or round(self._duration * self.frame_rate)
        self.pixel_aspect_ratio = _convert_to_fraction(stream.sample_aspect_ratio) or Fraction(1)
        self.damage: str | None = None

    def close(self) -> None:
        """Close the file."""
        self._container.close()

    def iterate_frames(self) -> Iterator[DecodedFrame]:
        """Yield every frame that can be decoded, with increasing times. Raise a `UserError` if there is none."""
        previous, time_offset = None, 0.0
        for frame in self._decode_frames():
            stored_seconds = self._get_stored_seconds(frame)
            seconds = None if stored_seconds is None else stored_seconds + time_offset
            if previous is None or seconds is None or seconds <= previous.seconds:  # joined files restart their clock
                seconds = 0.0 if previous is None else previous.seconds + float(1 / self.frame_rate)
                time_offset = time_offset if stored_seconds is None else seconds - stored_seconds
            decoded = DecodedFrame(frame, seconds, previous.matrix if previous else _read_display_matrix(frame))
            if previous is None and decoded.is_transposed:
                self.pixel_aspect_ratio = 1 / self.pixel_aspect_ratio
            previous = decoded
            yield decoded
        if previous is None:
            raise UserError(f"{self._path} is truncated or damaged: it has no frame that can be decoded. Replace it.")

    def _get_stored_seconds(self, frame: av.VideoFrame) -> float | None:
        timestamp = frame.dts if self._container.format.name in FORMATS_WITHOUT_PTS else frame.pts
        time_base = _convert_to_fraction(self._stream.time_base)
        return None if timestamp is None or time_base is None else float(timestamp * time_base)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        for packet in self._demux_packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                frames = []
                self.damage = self.damage or "a frame cannot be decoded"
            if any(frame.is_corrupt for frame in frames):
                self.damage = self.damage or "a frame is corrupt"
            yield from frames

    def _demux_packets(self) -> Iterator[av.Packet | None]:
        """Yield the packets of the video stream, and then None, which flushes the decoder."""
        end_seconds, is_last_packet_incomplete = 0.0, False
        try:
            for packet in self._container.demux():  # of all streams, since the duration is that of the longest
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end_seconds = max(end_seconds, float((timestamp + (packet.duration or 0)) * packet.time_base))
                if packet.size:
                    is_last_packet_incomplete = packet.is_corrupt  # elsewhere, the flag also marks a harmless join
                    if packet.stream_index == self._stream.index:
                        yield packet
        except av.FFmpegError as error:
            self.damage = self.damage or f"reading stopped near {end_seconds:.1f} s: {error.strerror}"
        if end_seconds < self._duration - min(MAX_MISSING_SECONDS, self._duration / 4):
            self.damage = f"it ends at {end_seconds:.1f} s of {self._duration:.1f} s"
        elif is_last_packet_incomplete:
            self.damage = f"its last packet, near {end_seconds:.1f} s, is incomplete"
        yield None


def _convert_to_fraction(ratio: av.AVRational | None) -> Fraction | None:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


def _read_display_matrix(frame: av.VideoFrame) -> tuple[int, ...]:
    side_data = frame.side_data.get(SideDataType.DISPLAYMATRIX)
    return tuple(np.frombuffer(bytes(side_data), np.int32)[[0, 1, 3, 4]].tolist()) if side_data else (1, 0, 0, 1)


def convert_to_video_frame(image: Image) -> av.VideoFrame:
    """Return the RGB `image` as a frame for `VideoWriter`. An odd edge is padded, since 4:2:0 needs even ones."""
    height, width = image.shape[:2]
    if height % 2 or width % 2:
        image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    planes: np.ndarray = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
    frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
    frame.colorspace, frame.color_range = Colorspace.ITU601, ColorRange.MPEG  # OpenCV's conversion
    return frame


class VideoWriter:
    """Encodes frames as H.264 into `container`, with the frame rate and the pixel shape of `source`."""

    def __init__(self, container: av.container.OutputContainer, source: VideoReader) -> None:
        self._container, self._source = container, source
        self._stream: av.VideoStream | None = None
        self._pts = -1

    def write_frame(self, frame: av.VideoFrame, seconds: float) -> None:
        """Append `frame`, from `convert_to_video_frame`, at the time `seconds`, scaled to the first frame's size."""
        if self._stream is None:
            self._stream = self._container.add_stream("libx264", self._source.frame_rate, dict(ENCODER_OPTIONS))
            context = self._stream.cctx
            context.width, context.height, context.time_base = frame.width, frame.height, TIME_BASE
            context.colorspace, context.color_range = frame.colorspace, frame.color_range
            context.sample_aspect_ratio = self._source.pixel_aspect_ratio
        self._pts = max(round(seconds / TIME_BASE), self._pts + 1)
        frame.pts, frame.time_base = self._pts, TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Write the frames that the encoder still holds."""
        if self._stream is not None:
            self._container.mux(self._stream.encode(None))


@contextmanager
def open_video_writer(path: Path, source: VideoReader) -> Iterator[VideoWriter]:
    """Yield a writer of the MP4 file `path`, for frames made from those of `source`."""
    try:
        with av.open(str(path.absolute()), "w", "mp4", container_options={"movflags": "+faststart"}) as container:
            writer = VideoWriter(container, source)
            yield writer
            writer.flush()
    except av.FFmpegError as error:
        raise UserError(f"Cannot write the video {path.name}: {error.strerror}.") from error
