"""The guards stop workflow code before an effect that every replay would repeat."""
