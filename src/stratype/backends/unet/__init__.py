"""SD 1, SD 2 and SDXL: a U-Net with CLIP text encoders."""
