"""The open database: its catalog cache, sessions, transactions and locks."""
