"""Pure decoders: bytes in; events and counted rejects out."""
