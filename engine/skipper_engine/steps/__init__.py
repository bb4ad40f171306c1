"""The steps, each of which answers one command of workflow code, from history or live."""
