"""Events as complete graphs of particles, for the `mpv` task."""
