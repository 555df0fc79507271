"""Loading, validation and selection of configs."""
