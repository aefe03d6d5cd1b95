"""Routes and contacts for other DTN software: dtn7-rs, ION and the ONE simulator."""
