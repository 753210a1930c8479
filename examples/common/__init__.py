"""What every example shares: flags, the run's folder, the training loop and plotting."""
