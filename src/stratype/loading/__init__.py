"""Turns names and files into stock pipelines: folders, single files, the Hub and LoRAs."""
