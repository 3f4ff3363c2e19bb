"""The car's size, grip and power."""

from pydantic import Field

from hairpin.config.base import Settings

_FULL_SIZE = 4.4  # metres


class CarSettings(Settings):
    length: float = Field(_FULL_SIZE, gt=0, le=30)
    """Metres. The wheelbase is 60 % of it."""
    width: float = Field(1.9, gt=0, le=5)
    """Metres."""
    height: float = Field(1.3, gt=0, le=5)
    """Metres."""
    grip: float = Field(9.81, gt=0, le=100)
    """Largest acceleration that the tyres can give in any direction, m/s²."""
    top_speed: float = Field(25.0, gt=0, le=150)
    """Speed at which drag cancels full throttle, m/s."""
    reverse_speed: float = Field(0.0, ge=0, le=20)
    """Full brake at a standstill reverses, up to this speed in m/s."""
    acceleration: float = Field(6.0, gt=0, le=100)
    """At full throttle and low speed, m/s²."""
    power: float = Field(60.0, gt=0, le=5000)
    """Watts per kilogram, which limits acceleration at speed."""
    braking: float = Field(9.0, gt=0, le=100)
    """At full brake, m/s²."""
    max_steering: float = Field(0.55, gt=0, le=1.2)
    """Angle of the front wheels at full lock, radians."""
    understeer: float = Field(0.008, ge=0, le=1)
    """Extra steering needed per m/s² of cornering, radians. It calms the wheel at speed."""
    steering_lag: float = Field(0.1, ge=0, le=5)
    """Time constant of the steering, seconds."""
    pedal_lag: float = Field(0.1, ge=0, le=5)
    """Time constant of throttle and brake, seconds."""

    @property
    def scale(self) -> float:
        """Its size as a share of a full-size car's."""
        return self.length / _FULL_SIZE

    @property
    def drag(self) -> float:
        """Deceleration per squared speed, 1/m."""
        return min(self.acceleration, self.power / self.top_speed) / self.top_speed**2
