"""Delivering stored results: over MQTT, to a webhook, and to Alertmanager."""
