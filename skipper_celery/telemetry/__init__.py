"""This package sends spans and metrics to whatever OpenTelemetry providers the app has set up."""
