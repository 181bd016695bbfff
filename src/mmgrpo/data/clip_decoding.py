"""Decodes a clip with PyAV, and picks evenly spaced frames from it."""

import io
import struct
from collections.abc import Iterator

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from PIL import Image

from mmgrpo.data.limits import MAX_CLIP_SECONDS, MAX_FRAME_PIXELS
from mmgrpo.data.records import BadRow

# FFmpeg also reads playlists, and would open the files and URLs that they name.
OPTIONS = {"format_whitelist": "mov,matroska,avi,gif,mpeg,mpegts,flv,ogg,asf", "protocol_whitelist": "none"}
# A file's packets may end this long before the end that it declares.
END_SLACK_SECONDS = 0.25


def timed_frames(content: bytes, count: int, name: str) -> Iterator[tuple[float, Image.Image]]:
    """Yields `count` frames as a player shows them, each with its time in seconds from the first frame.

    They are those on screen in the middle of `count` equal parts of the clip, so a very short clip repeats some.
    Raises `BadRow`, with `name` as the subject of its cause, if the clip is damaged, empty or past a limit.
    """
    if not content:
        raise BadRow(f"{name} is an empty file")
    try:
        with _opened(content) as container:
            frame_seconds, length = _timeline(container, _video_stream(container, name), name)
        middles = [(part + 0.5) * length / count for part in range(count)]
        wanted = [sum(second <= middle for second in frame_seconds) - 1 for middle in middles]
        with _opened(content) as container:
            stream = _video_stream(container, name)
            # Frames come out of the decoder in the order in which they are shown.
            for number, frame in enumerate(container.decode(stream)):
                if frame.is_corrupt:
                    raise BadRow(f"{name} is damaged at frame {number + 1:,}; copy or export it again")
                while wanted and wanted[0] == number:
                    yield frame_seconds[wanted.pop(0)], _as_shown(frame, float(stream.sample_aspect_ratio or 1))
    except av.FFmpegError as error:
        raise BadRow(f"{name} is damaged, or is not a video; copy it again, or export it as MP4") from error
    if wanted:
        raise BadRow(f"{name} has frames that can't be decoded; copy or export it again")


def _opened(content: bytes) -> InputContainer:
    return av.open(io.BytesIO(content), "r", container_options=OPTIONS)


def _video_stream(container: InputContainer, name: str) -> VideoStream:
    # A sound file's cover is a video stream too.
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        raise BadRow(f"{name} has no frames")
    stream = streams[0]
    codec = stream.codec_context
    if codec is None:
        raise BadRow(f"{name} has a codec that can't be read; export it as MP4")
    if codec.width * codec.height > MAX_FRAME_PIXELS:
        limit = f"{MAX_FRAME_PIXELS // 10**6} megapixels"
        raise BadRow(f"{name} has frames of {codec.width} x {codec.height}, over the limit of {limit}")
    return stream


def _timeline(container: InputContainer, stream: VideoStream, name: str) -> tuple[list[float], float]:
    """Returns each frame's time from the first, and the clip's length. It reads the packets without decoding them."""
    declared_length = (container.duration or 0) / av.time_base
    _require_short(declared_length, name)
    starts = []
    video_end = file_end = 0.0
    for packet in container.demux():
        stamp = packet.dts if packet.pts is None else packet.pts
        # An editor that trims a clip may keep earlier frames in the file, marked to be discarded.
        if stamp is None or not packet.size or not packet.time_base or packet.is_discard:
            continue
        end = float((stamp + (packet.duration or 0)) * packet.time_base)
        file_end = max(file_end, end)
        if packet.stream_index == stream.index:
            starts.append(float(stamp * packet.time_base))
            video_end = max(video_end, end)
    if not starts:
        raise BadRow(f"{name} has no frames")
    if file_end < declared_length - END_SLACK_SECONDS:
        raise BadRow(f"{name} is cut off after {file_end:.1f} of its {declared_length:.1f} s; copy it again")
    starts.sort()
    _require_short(video_end - starts[0], name)
    return [start - starts[0] for start in starts], video_end - starts[0]


def _require_short(seconds: float, name: str) -> None:
    if seconds > MAX_CLIP_SECONDS:
        raise BadRow(f"{name} lasts {seconds:,.0f} s, over the limit of {MAX_CLIP_SECONDS} s; cut it into clips")


def _as_shown(frame: av.VideoFrame, pixel_shape: float) -> Image.Image:
    """Returns the frame with square pixels, and turned and mirrored as its display matrix says."""
    image = frame.to_image()
    if pixel_shape != 1 and image.width * pixel_shape * image.height <= MAX_FRAME_PIXELS:
        image = image.resize((max(1, round(image.width * pixel_shape)), image.height), Image.Resampling.BICUBIC)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return image
    # A stored point (x, y) is shown at (x_to_x * x + y_to_x * y, x_to_y * x + y_to_y * y).
    x_to_x, x_to_y, _, y_to_x, y_to_y = struct.unpack_from("5i", bytes(matrix))
    across, down = x_to_x, y_to_y
    if abs(x_to_y) > abs(x_to_x):
        image = image.transpose(Image.Transpose.TRANSPOSE)
        across, down = y_to_x, x_to_y
    if across < 0:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if down < 0:
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return image
