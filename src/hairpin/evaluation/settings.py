from pydantic import Field

from hairpin.settings import Settings


class EvaluationSettings(Settings):
    episodes: int = Field(200, ge=1, le=10**6)
    """Of `hairpin eval`."""
    worlds: int = Field(128, ge=1, le=65536)
    """Episodes run at once. Results do not depend on it."""
