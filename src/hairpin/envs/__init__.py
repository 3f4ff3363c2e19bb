"""The batched environment contract, and adapters between it and other libraries' interfaces."""
