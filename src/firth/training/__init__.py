"""What every model's LightningModule and DataModule have in common."""
