"""Events as sparse images, for the `single` and `segmentation` tasks."""
