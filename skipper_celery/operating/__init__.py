"""This package has what operators need. The command line and the admin site are thin callers."""
