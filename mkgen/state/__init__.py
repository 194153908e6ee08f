"""What mkgen stores in a user's database: build records, their codec, and fingerprints."""
