"""H.264 video, streamed to disk a frame at a time."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from hairpin.arrays import Pixels
from hairpin.errors import InputError
from hairpin.files import replacing
from hairpin.runs.outputs import MAKER, check_output

# Any slower preset would take longer than drawing the frames does.
_OPTIONS = {"preset": "ultrafast", "crf": "24", "x264-params": "deblock=0,0"}


def check_video_file(path: Path) -> None:
    if path.suffix.lower() != ".mp4" and not path.is_dir():
        raise InputError(f"{path}: the name of a video must end in .mp4.")
    check_output(path, "video")


def write_video(path: Path, frames: Iterable[Pixels], rate: float) -> None:
    """Encode RGB or RGBA `frames`, all of one size, to be played at `rate` a second.

    Each is encoded on another thread while the next is made, which may reuse the same array.
    """
    with (
        replacing(path) as partial,
        av.open(str(partial), "w", format="mp4") as container,
        ThreadPoolExecutor(1) as encoder,
    ):
        container.metadata["comment"] = MAKER
        stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1000), _OPTIONS)
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt, stream.codec_context.thread_count = "yuv420p", 1
        converter = VideoReformatter()

        def encode(pixels: Pixels) -> None:
            layout = "rgb24" if pixels.shape[2] == 3 else "rgba"
            picture = av.VideoFrame.from_numpy_buffer(pixels, format=layout)
            # The encoder's own, bilinear conversion would take longer than the encoding.
            picture = converter.reformat(picture, format="yuv420p", interpolation="AREA")
            container.mux(stream.encode(picture))

        encoding = None
        for frame in frames:
            if frame.shape[0] % 2 or frame.shape[1] % 2:  # colour is stored for 2 x 2 blocks
                padding = (0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)
                frame = np.pad(frame, padding, mode="edge")
            if encoding is None:
                stream.height, stream.width = frame.shape[:2]
                held = np.empty(frame.shape, np.uint8)
            else:
                encoding.result()
            np.copyto(held, frame)
            encoding = encoder.submit(encode, held)
        if encoding is not None:
            encoding.result()
        container.mux(stream.encode())
