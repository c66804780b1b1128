"""The command line: thin callers that import torch only once there is work to do."""
