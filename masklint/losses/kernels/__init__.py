"""The arithmetic of the cross-entropy and CTC losses, written once for all backends."""
