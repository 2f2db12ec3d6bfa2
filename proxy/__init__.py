"""chatmend: an OpenAI-compatible proxy that repairs damaged chat histories."""

__version__ = "0.1.0"
