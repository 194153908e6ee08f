"""The caches under target/mkgen. Any of them may be deleted at any time."""
