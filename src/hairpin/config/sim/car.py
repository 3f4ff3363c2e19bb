"""The car's size, grip and power."""

from pydantic import Field

from hairpin.config.base import Settings

_FULL_SIZE = 4.4  # metres


class CarSettings(Settings):
    length: float = Field(_FULL_SIZE, gt=0, le=30)
    """The car's length, in metres. The wheelbase is 60 % of it."""
    width: float = Field(1.9, gt=0, le=5)
    """The car's width, in metres."""
    height: float = Field(1.3, gt=0, le=5)
    """The car's height, in metres."""
    grip: float = Field(9.81, gt=0, le=100)
    """The largest acceleration that the tyres can give in any direction, in m/s²."""
    top_speed: float = Field(25.0, gt=0, le=150)
    """The speed at which drag cancels full throttle, in m/s."""
    reverse_speed: float = Field(0.0, ge=0, le=20)
    """Full brake at a standstill reverses, up to this speed in m/s."""
    acceleration: float = Field(6.0, gt=0, le=100)
    """The acceleration at full throttle and low speed, in m/s²."""
    power: float = Field(60.0, gt=0, le=5000)
    """The engine's power in watts per kilogram, which limits acceleration at speed."""
    braking: float = Field(9.0, gt=0, le=100)
    """The deceleration at full brake, in m/s²."""
    max_steering: float = Field(0.55, gt=0, le=1.2)
    """The angle of the front wheels at full lock, in radians."""
    understeer: float = Field(0.008, ge=0, le=1)
    """The extra steering needed per m/s² of cornering, in radians. It calms the wheel at speed."""
    steering_lag: float = Field(0.1, ge=0, le=5)
    """The time constant of the steering, in seconds."""
    pedal_lag: float = Field(0.1, ge=0, le=5)
    """The time constant of throttle and brake, in seconds."""

    @property
    def scale(self) -> float:
        """Return the car's size as a share of a full-size car's."""
        return self.length / _FULL_SIZE

    @property
    def drag(self) -> float:
        """Return the deceleration per squared speed, in 1/m."""
        return min(self.acceleration, self.power / self.top_speed) / self.top_speed**2
