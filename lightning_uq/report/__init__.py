"""Tables, made from saved results alone."""
