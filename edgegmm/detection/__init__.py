"""Frame to foreground mask, blobs and tracks."""
