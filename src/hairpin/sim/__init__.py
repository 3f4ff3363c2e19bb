"""The batched simulator: state, dynamics, contact, tasks and sensors."""
