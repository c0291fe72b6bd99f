"""A trace as OpenTelemetry spans and metrics."""
