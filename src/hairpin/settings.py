"""The base of every layer's settings type."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Frozen and validated. The string under a field is its description in the manual."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )
