"""How map files are interpreted."""

from pydantic import Field

from hairpin.settings import Settings


class ReaderSettings(Settings):
    scale: float | None = Field(None, gt=0, le=1000)
    """Factor on a track file's coordinates. By default only model-scale tracks are enlarged."""
    width: float = Field(12.0, gt=0, le=100)
    """Road width in metres of tracks whose file gives none, and of enlarged model tracks."""
    verge: float = Field(3.0, ge=0, le=50)
    """Metres between the edge of a track and its barriers."""
    max_megabytes: int = Field(128, gt=0, le=2000)
    """Largest map file, or record of a TFRecord, that is read. Counted once decompressed."""
