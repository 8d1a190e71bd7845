"""A model behind an OpenAI-compatible endpoint, which may charge for every call."""
