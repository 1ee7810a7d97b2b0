"""The protocol's messages, framing and status codes. The public contract is `v1/*.proto`."""
