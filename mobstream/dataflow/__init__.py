"""The bytewax dataflow. Wiring only, and the one package that imports bytewax."""
