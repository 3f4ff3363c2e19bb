"""The scenario task: scripted actors around one car that the policy drives."""
