"""Tools for developing npuflow. They are not installed."""
