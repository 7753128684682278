"""What every layer needs: the user-error type, checks on settings, safe files and keyed randomness."""
