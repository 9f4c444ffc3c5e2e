"""What a harvest does to git repositories."""
