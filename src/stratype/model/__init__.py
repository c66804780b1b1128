"""Loading, the layer map and our hooks: everything that differs between SD 1, SD 2 and SDXL."""
