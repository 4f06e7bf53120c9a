"""What `status` prints: of one `experiment`, of a folder of `experiments`, or of a trial's `checkpoints`."""
