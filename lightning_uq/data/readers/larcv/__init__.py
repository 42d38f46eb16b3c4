"""larcv's files: version 2 is ROOT, and version 3 is HDF5."""
