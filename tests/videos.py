"""Writes and reads small videos. OpenCV reads them, as a decoder that is independent of weatherbench's code."""

from fractions import Fraction

import av
import cv2


def write_video(path, images, *, codec="libx264rgb", milliseconds=None, orientation=None, audio_seconds=0):
    """Write the RGB `images` at 10 frames per second, or at the times `milliseconds`. The default codec is lossless."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path.absolute()), "w", container_options=options) as container:
        stream = container.add_stream(codec, 10, {"qp": "0", "preset": "ultrafast"} if codec == "libx264rgb" else {})
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.pix_fmt = "rgb24" if codec == "libx264rgb" else "yuv420p"
        time_base = stream.cctx.time_base = Fraction(1, 1000 if milliseconds else 10)
        if orientation:
            stream.set_display_rotation(*orientation)
        audio_stream = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = milliseconds[index] if milliseconds else index, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio_stream:
            silence = av.AudioFrame("fltp", "mono", 8000 * audio_seconds)
            silence.planes[0].update(bytes(silence.planes[0].buffer_size))
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio_stream.encode(silence), *audio_stream.encode(None)])
    return path


def read_video(path):
    """Return the RGB frames of the video at `path`, and their times in milliseconds."""
    capture, images, milliseconds = cv2.VideoCapture(str(path)), [], []
    while (image := capture.read()[1]) is not None:
        images.append(image[..., ::-1])
        milliseconds.append(round(capture.get(cv2.CAP_PROP_POS_MSEC)))
    capture.release()
    return images, milliseconds
