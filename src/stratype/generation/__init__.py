"""From a request, through a stock pipeline call, to pictures that carry their recipe."""
