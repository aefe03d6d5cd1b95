"""The demo: an embedded broker, a simulated campus that publishes to it, and a subscriber."""
