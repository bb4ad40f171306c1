"""With these decorators and base classes, an app declares actions, workflows and machines."""
