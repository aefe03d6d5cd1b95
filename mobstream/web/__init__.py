"""The dashboard, the HTTP API, health, metrics and webhooks, all on one port."""
