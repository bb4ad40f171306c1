"""Branches: their order, their ends, and what cancels, crashes and deploys do to them."""
