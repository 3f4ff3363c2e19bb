"""H.264 video, streamed to disk a frame at a time."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from hairpin.arrays import Pixels
from hairpin.files import replacing


def write_video(path: Path, frames: Iterable[Pixels], rate: float) -> None:
    """`frames` are [height, width, 3], all of one size, to be played at `rate` a second."""
    with replacing(path) as partial, av.open(str(partial), "w", format="mp4") as container:
        options = {"preset": "veryfast", "crf": "23"}
        stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1000), options)
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt = "yuv420p"
        for index, frame in enumerate(frames):
            if frame.shape[0] % 2 or frame.shape[1] % 2:  # colour is stored for 2 x 2 blocks
                padding = (0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)
                frame = np.pad(frame, padding, mode="edge")
            if index == 0:
                stream.height, stream.width = frame.shape[:2]
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
