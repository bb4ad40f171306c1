"""A support agent on FastAPI, with a scripted stand-in for its model."""
