"""What an agent can observe. Every sensor reads the same bodies and scenes.

The sensor NAME is the module NAME of this package, with a function
`make_sensor(task, settings, policy_frames)` that returns a `base.Sensor`. To add one, write that
module and add NAME to `SensorName` in config/sim/sensors.py.
"""
