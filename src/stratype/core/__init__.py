"""The values and protocols that everything else speaks in. They know no particular model."""
