"""The decorators and base classes with which an app declares actions, workflows and machines."""
